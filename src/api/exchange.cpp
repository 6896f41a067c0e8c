#include "api/exchange.hpp"

#include <format>
#include <utility>

#include "api/jsonrpc/envelope.hpp"
#include "api/oauth.hpp"
#include "api/quota_limited_writer.hpp"
#include "api/request_headers.hpp"
#include "api/session/session_cookie.hpp"
#include "base/url.hpp"
#include "call/executor.hpp"
#include "call/observation/observer.hpp"
#include "http/gzip.hpp"
#include "http/server/response.hpp"
#include "telemetry/log.hpp"

namespace spindle::api {

std::string Exchange::get_public_url() const {
  if (!services.settings.public_url.empty()) return services.settings.public_url;
  return std::format("{}://{}", client.https ? "https" : "http", client.host);
}

bool Exchange::is_public_origin(std::string_view origin) const {
  const auto url = Url::parse(services.settings.public_url);
  return url && url->get_origin() == origin;
}

std::string Exchange::get_database_path() const {
  return std::format("/{}/{}", services.settings.api_prefix, percent_encode(database));
}

void Exchange::start_trace(std::string_view traceparent, std::string_view tracestate) {
  record.trace = services.executor.get_observer().get_tracer().start_trace(traceparent, tracestate);
}

auth::Attempt Exchange::make_auth_attempt() const {
  auth::Attempt attempt{
      .database = database, .authorization = request.get_header("Authorization"), .client_address = client.address};
  if (accepts_session_cookie && !attempt.authorization) attempt.session_cookie = session_cookie::find(*this);
  return attempt;
}

async::Task<Result<call::RequestContext>> Exchange::authenticate() {
  const Instant started_at = Clock::now();
  const auth::Attempt attempt = make_auth_attempt();
  if (attempt.session_cookie) {
    if (request.method == "GET" || request.method == "HEAD") {
      // A cache treats Authorization specially, but not Cookie.
      response.add_header("Vary", "Cookie");
    } else if (auto allowed = session_cookie::check_origin(*this); !allowed) {
      co_return std::unexpected(std::move(allowed.error()));
    }
  }
  auto identity = co_await services.authenticator.authenticate(attempt);
  record.authentication = {started_at, Clock::now()};
  if (!identity) co_return std::unexpected(std::move(identity.error()));
  // Exact times would help a timing attack on a function that checks a secret, so anonymous callers get none.
  if (services.settings.explorer_enabled && (*identity)->credential != auth::Credential::anonymous &&
      request.get_header("X-Server-Timing") == "true") {
    response_metadata.postgres_time.emplace();
  }
  co_return make_context(std::move(*identity));
}

call::RequestContext Exchange::make_context(auth::IdentityPtr identity) {
  caller = identity;
  if (headers_json.empty()) headers_json = format_request_headers(request, services.settings.request_headers);
  return {.identity = std::move(identity),
          .request_id = request_id,
          .client_address = client.address,
          .cancellation = &response.get_disconnect_token(),
          .headers = headers_json,
          .read_after = services.settings.db_read_hosts.empty() ? "" : request.get_header("X-Read-After").value_or(""),
          .response_metadata = &response_metadata,
          .record = &record};
}

async::Task<Status> Exchange::run_pre_request(const call::RequestContext& context) const {
  if (services.settings.db_pre_request.empty()) co_return Status{};
  auto result = co_await services.executor.evaluate(context, "'null'::pg_catalog.json");
  if (!result) co_return std::unexpected(std::move(result.error()));
  co_return Status{};
}

async::Task<> Exchange::send_json(int status, http::BufferSequence body) {
  add_metadata_headers();
  if (!http::should_compress(body)) {
    response.add_header("Content-Type", "application/json");
    co_await response.send(status, body);
    co_return;
  }
  const auto compressed = http::accepts_gzip(request) ? co_await http::gzip(body) : std::nullopt;
  const std::string_view compressed_view = compressed ? std::string_view(*compressed) : "";
  QuotaLimitedWriter writer(*this, http::get_total_size(body) + compressed_view.size());
  // The headers are added last, so that they do not apply to the error response if an allocation above throws.
  response.add_header("Content-Type", "application/json");
  response.add_header("Vary", "Accept-Encoding");
  if (compressed) response.add_header("Content-Encoding", "gzip");
  co_await writer.send(status, compressed ? http::BufferSequence(&compressed_view, 1) : body);
}

async::Task<> Exchange::send_json(int status, std::string_view body) {
  co_await send_json(status, http::BufferSequence(&body, 1));
}

async::Task<> Exchange::send_empty(int status) {
  add_metadata_headers();
  co_await response.send(status, {});
}

async::Task<> Exchange::send_error(Error error, std::string_view id) {
  add_error_headers(error);
  const std::string body = jsonrpc::make_error_response(error, id, {request_id, services.settings.sql_error_detail});
  co_await send_json(error.get_http_status(), body);
}

void Exchange::add_metadata_headers() {
  const auto move_to_header = [this](std::string_view name, std::string& value) {
    if (!value.empty()) response.add_header(name, std::exchange(value, {}));
  };
  move_to_header("RateLimit", response_metadata.rate_limit);
  move_to_header("RateLimit-Policy", response_metadata.rate_limit_policy);
  move_to_header("X-Read-After", response_metadata.read_after);
  if (const auto time = std::exchange(response_metadata.postgres_time, std::nullopt); time && time->count() > 0) {
    const double milliseconds = std::chrono::duration<double, std::milli>(*time).count();
    response.add_header("Server-Timing", std::format("postgres;dur={:.1f}", milliseconds));
  }
}

void Exchange::add_error_headers(const Error& error) {
  if (!record.has_failed_call) record.error = std::make_unique<Error>(error);
  if (error.retry_after_seconds > 0) response.add_header("Retry-After", std::to_string(error.retry_after_seconds));
  if (const int status = error.get_http_status();
      status == 401 || (status == 403 && error.is_from_pre_request && error.code == ErrorCode::application_error)) {
    response.add_header("WWW-Authenticate", make_auth_challenge(*this, status));
  }
  // RFC 9110, 15.5.6 requires Allow with every 405, including one raised by a function. The route accepted the
  // request's method, so that method is listed.
  if (error.code == ErrorCode::application_error && error.get_http_status() == 405)
    response.add_header("Allow", request.method);
}

Error Exchange::report_exception(std::string_view cause) const {
  log::error("Request failed with an exception; its outcome is unknown",
             {{"request_id", request_id}, {"cause", cause}});
  return {ErrorCode::outcome_unknown,
          "The gateway failed while processing the request: it may or may not have taken effect"};
}

Error make_route_not_found_error(const config::Settings& settings) {
  const std::string& public_path = settings.public_path;
  return {
      ErrorCode::not_found,
      std::format("Not found. Calls go to POST {}/{}/{{database}}/jsonrpc{}", public_path, settings.api_prefix,
                  settings.explorer_enabled ? std::format(", and the Explorer is at {}/explorer/", public_path) : "")};
}

}  // namespace spindle::api
