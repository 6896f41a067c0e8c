#include "api/webhooks/webhook.hpp"

#include <algorithm>
#include <array>
#include <map>

#include "api/files/file.hpp"
#include "api/quota_limited_writer.hpp"
#include "api/text_params.hpp"
#include "base/crypto.hpp"
#include "base/text.hpp"
#include "base/url.hpp"
#include "call/executor.hpp"
#include "json/view.hpp"
#include "json/writer.hpp"
#include "pg/binary_format.hpp"
#include "telemetry/metric_definitions.hpp"
#include "telemetry/sampled_log.hpp"

namespace spindle::api {
namespace {

constexpr auto credential_headers = std::to_array<std::string_view>({"authorization", "cookie", "proxy-authorization"});

/// The prefixes of the header names that a function cannot set.
constexpr auto reserved_header_prefixes = std::to_array<std::string_view>({
    // Framing, and instructions to proxies.
    "connection",
    "content-length",
    "keep-alive",
    "proxy-",
    "trailer",
    "transfer-encoding",
    "upgrade",
    "x-accel-",
    "x-sendfile",
    // State that a browser keeps for the whole origin.
    "alt-svc",
    "clear-site-data",
    "nel",
    "report-to",
    "service-worker-allowed",
    "set-cookie",
    "strict-transport-security",
    // The gateway's own policies.
    "access-control-",
    "cache-control",
    "content-security-policy",
    "date",
    "x-content-type-options",
    "x-request-id",
});

bool is_reserved_header(std::string_view name) {
  return name == "te" || std::ranges::any_of(reserved_header_prefixes,
                                             [name](std::string_view prefix) { return name.starts_with(prefix); });
}

/// Repeated headers are joined with commas (RFC 9110, 5.3).
std::string format_request_headers(const http::Request& request) {
  std::map<std::string, std::string> values;
  for (const http::Header& header : request.headers) {
    std::string name = text::to_lower(header.name);
    if (std::ranges::contains(credential_headers, name)) continue;
    const auto [entry, is_new] = values.try_emplace(std::move(name), header.value);
    if (!is_new) entry->second.append(", ").append(header.value);
  }
  json::Writer headers;
  headers.begin_object();
  for (const auto& [name, value] : values) headers.key(name).string(value);
  return headers.end_object().take();
}

async::Task<call::Outcome> call_webhook(Exchange& exchange, const call::RequestContext& context) {
  const http::Request& request = exchange.request;
  auto fields = parse_form_fields(request.query);
  if (!fields) co_return call::Outcome{std::unexpected(std::move(fields.error()))};
  const std::string query = make_text_params(*fields);
  const std::string headers = format_request_headers(request);

  using namespace pg::binary;
  constexpr std::uint32_t field_count = 4;
  const std::string binary_request = text::concat(
      {encode_int32(field_count), encode_field(TypeOid::text, request.method), encode_field(TypeOid::jsonb, query),
       encode_field(TypeOid::jsonb, headers), encode_field_header(TypeOid::bytea, request.body.size()), request.body});
  // Only an INPUT block reads these.
  const std::string params = text::concat(
      {R"([{"method":)", json::quote(request.method), R"(,"query":)", query, R"(,"headers":)", headers, "}]"});
  const call::Call call{.method = percent_decode(file::get_route_argument(exchange)).value_or(""),
                        .params = params,
                        .webhook_request = binary_request};
  co_return co_await exchange.services.executor.execute(context, call);
}

/// `result` is described at `make_webhook_result_sql`.
async::Task<> send_webhook_result(Exchange& exchange, json::View result, std::string_view method_label) {
  if (const json::View value = result["json"]) co_return co_await exchange.send_json(200, value.get_raw());

  const std::string body = crypto::decode_base64(result["body"].as_string().value_or("")).value();
  const json::View headers = result["headers"];
  QuotaLimitedWriter writer(exchange, result.get_raw().size() + body.size());
  for (const auto& [name, value] : headers.get_members()) {
    if (is_reserved_header(name)) {
      log::write_sampled(log::Level::warn, "Ignoring a reserved header in a webhook function's response",
                         {{"request_id", exchange.request_id}, {"method", method_label}, {"header", name}});
    } else {
      exchange.response.add_header(name, value.as_string().value_or(""));
    }
  }
  if (!body.empty() && !headers["content-type"])
    exchange.response.add_header("Content-Type", "application/octet-stream");
  exchange.add_metadata_headers();
  const std::array<std::string_view, 1> buffers{body};
  co_await writer.send(static_cast<int>(result["status"].as_integer().value()), buffers);
}

async::Task<> handle_webhook(Exchange& exchange) {
  // A GET can write here, so a link on another site must not carry the user's session.
  exchange.accepts_session_cookie = false;
  exchange.response.add_header("Content-Security-Policy", "sandbox");
  auto context = co_await exchange.authenticate();
  if (!context) co_return co_await exchange.send_error(std::move(context.error()));
  call::Outcome outcome = co_await call_webhook(exchange, *context);
  metrics::webhook_requests.add({outcome.method_label, outcome.result ? "success" : "error"});
  if (!outcome.result) co_return co_await exchange.send_error(std::move(outcome.result.error()));
  co_await send_webhook_result(exchange, json::View::from_trusted(outcome.result->json()), outcome.method_label);
}

}  // namespace

async::Task<> serve_webhook(Exchange& exchange) {
  // The router assumes that a GET has committed nothing.
  Error error;
  try {
    co_return co_await handle_webhook(exchange);
  } catch (const std::exception& exception) {
    error = exchange.report_exception(exception.what());
  }
  co_await exchange.send_error(std::move(error));
}

}  // namespace spindle::api
