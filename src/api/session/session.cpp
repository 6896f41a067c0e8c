#include "api/session/session.hpp"

#include <algorithm>

#include "api/session/login_body.hpp"
#include "api/session/session_cookie.hpp"
#include "api/sse/cookie.hpp"
#include "auth/errors.hpp"
#include "auth/session/session_store.hpp"
#include "auth/sign_in_verifier.hpp"
#include "call/executor.hpp"
#include "json/writer.hpp"
#include "telemetry/metric_definitions.hpp"

namespace spindle::api {
namespace {

std::chrono::seconds get_remaining_lifetime(const auth::Identity& identity) {
  return std::chrono::ceil<std::chrono::seconds>(*identity.expires - WallClock::now());
}

std::string format_session(const Exchange& exchange, const auth::Identity& identity) {
  const auto idle_timeout = std::chrono::ceil<std::chrono::seconds>(exchange.services.settings.session_idle_timeout);
  json::Writer out;
  out.begin_object().key("claims").raw(identity.claims);
  return out.key("expires_in")
      .number(std::min(idle_timeout, get_remaining_lifetime(identity)).count())
      .end_object()
      .take();
}

Result<auth::UserAndPassword> read_login(const http::Request& request) {
  constexpr std::size_t max_login_body_bytes = 16384;
  if (const auto header = request.get_header("Authorization"))
    return auth::decode_basic(auth::parse_authorization(*header).value);
  if (request.body.empty()) {
    return std::unexpected(auth::make_unauthenticated_error(
        "Send username and password in the body, Basic credentials, or an identity provider's token"));
  }
  if (request.body.size() > max_login_body_bytes)
    return std::unexpected(make_limit_error("The request body", "the limit for a sign-in", max_login_body_bytes));
  return parse_login_body(request);
}

async::Task<Result<auth::Principal>> verify_sign_in(Exchange& exchange) {
  auth::SignInVerifier& verifier = exchange.services.authenticator.get_sign_in_verifier();
  const auto header = exchange.request.get_header("Authorization");
  if (header && auth::parse_authorization(*header).kind != auth::Credentials::Kind::basic) {
    const auto context = co_await exchange.authenticate();
    if (!context) co_return std::unexpected(context.error());
    co_return co_await verifier.accept_provider_identity(*context->identity);
  }
  const auto login = read_login(exchange.request);
  if (!login) co_return std::unexpected(login.error());
  co_return co_await verifier.limit_failures({exchange.client.address, login->user},
                                             verifier.verify_password(exchange.database, *login));
}

async::Task<Result<std::string>> sign_in(Exchange& exchange) {
  if (auto allowed = session_cookie::check_origin(exchange); !allowed)
    co_return std::unexpected(std::move(allowed.error()));
  const auto principal = co_await verify_sign_in(exchange);
  if (!principal) co_return std::unexpected(principal.error());
  co_return co_await start_browser_session(exchange, *principal);
}

async::Task<Status> revoke_current_session(const Exchange& exchange) {
  const auto cookie = session_cookie::find(exchange);
  if (!cookie) co_return Status{};
  co_return co_await exchange.services.authenticator.get_session_store().revoke(exchange.database, *cookie);
}

/// The stream cookie takes precedence for streams, so the browser's next user would read them as the previous one.
void clear_cookies(Exchange& exchange) {
  session_cookie::clear(exchange);
  sse_cookie::clear(exchange);
}

/// If the revocation fails, the cookie is kept, so that the client can retry.
async::Task<Status> sign_out(Exchange& exchange) {
  if (auto allowed = session_cookie::check_origin(exchange); !allowed) co_return allowed;
  Status revoked = co_await revoke_current_session(exchange);
  if (revoked) clear_cookies(exchange);
  co_return revoked;
}

async::Task<Result<std::string>> describe_session(Exchange& exchange) {
  if (!exchange.make_auth_attempt().session_cookie) {
    co_return std::unexpected(auth::make_unauthenticated_error(
        "The request has no session cookie, or has an Authorization header, which takes precedence"));
  }
  const auto context = co_await exchange.authenticate();
  if (!context) {
    // Other endpoints keep an invalid cookie: a late 401 would delete the one that another tab has just been given.
    if (context.error().code == ErrorCode::unauthenticated) clear_cookies(exchange);
    co_return std::unexpected(context.error());
  }
  if (auto allowed = co_await exchange.run_pre_request(*context); !allowed)
    co_return std::unexpected(std::move(allowed.error()));
  co_return format_session(exchange, *context->identity);
}

}  // namespace

async::Task<Result<std::string>> start_browser_session(Exchange& exchange, const auth::Principal& principal) {
  auth::SessionStore& store = exchange.services.authenticator.get_session_store();
  const auto identity = store.prepare_identity(exchange.database, principal);
  if (!identity) co_return std::unexpected(identity.error());
  // Runs DB_PRE_REQUEST, and fails if the role is not granted to the service login.
  const call::RequestContext context = exchange.make_context(*identity);
  const auto evaluated = co_await exchange.services.executor.evaluate(context, "'null'::pg_catalog.json");
  if (!evaluated) co_return std::unexpected(evaluated.error());
  if (auto revoked = co_await revoke_current_session(exchange); !revoked)
    co_return std::unexpected(std::move(revoked.error()));
  const auto cookie = co_await store.create(*identity, principal.role_binding);
  if (!cookie) co_return std::unexpected(cookie.error());
  session_cookie::set(exchange, *cookie, get_remaining_lifetime(**identity));
  // The previous user may not have signed out.
  sse_cookie::clear(exchange);
  co_return format_session(exchange, **identity);
}

async::Task<> serve_session(Exchange& exchange) {
  if (exchange.services.settings.jwt_secret.empty()) {
    co_return co_await exchange.send_error(
        {ErrorCode::not_found, "/session is disabled because JWT_SECRET is not set"});
  }
  if (exchange.request.method == "DELETE") {
    const Status status = co_await sign_out(exchange);
    metrics::session_events.add({"sign_out", status ? "success" : auth::get_error_label(status.error())});
    if (!status) co_return co_await exchange.send_error(status.error());
    co_return co_await exchange.send_empty(204);
  }
  const bool is_sign_in = exchange.request.method == "POST";
  auto operation = is_sign_in ? sign_in(exchange) : describe_session(exchange);
  const auto body = co_await operation;
  if (is_sign_in) metrics::session_events.add({"sign_in", body ? "success" : auth::get_error_label(body.error())});
  if (!body) co_return co_await exchange.send_error(body.error());
  co_await exchange.send_json(200, *body);
}

}  // namespace spindle::api
