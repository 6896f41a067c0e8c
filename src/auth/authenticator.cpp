#include "auth/authenticator.hpp"

#include "auth/api_token_verifier.hpp"
#include "auth/claims.hpp"
#include "auth/errors.hpp"
#include "auth/jwt/jwt_verifier.hpp"
#include "auth/link_verifier.hpp"
#include "auth/login_rate_limiter.hpp"
#include "auth/passkey/passkey_service.hpp"
#include "auth/password_verifier.hpp"
#include "auth/session/session_store.hpp"
#include "auth/sign_in_verifier.hpp"
#include "pg/pool/pool.hpp"
#include "telemetry/metric_definitions.hpp"

namespace spindle::auth {
namespace {

using Kind = Credentials::Kind;

struct ParsedAttempt {
  explicit ParsedAttempt(const Attempt& attempt)
      : database(attempt.database),
        client_address(attempt.client_address),
        credentials(parse_authorization(attempt.authorization.value_or(""))) {
    if (credentials.kind == Kind::basic) login = decode_basic(credentials.value);
  }

  [[nodiscard]] RateLimitKey get_rate_limit_key() const { return {client_address, login.user}; }

  std::string_view database;
  std::string_view client_address;
  Credentials credentials;
  /// Empty unless the scheme is Basic.
  UserAndPassword login;
};

/// Whether the error counts toward the login rate limits.
bool is_invalid_credential(const Error& error) {
  return error.code == ErrorCode::unauthenticated && !error.is_credential_authentic;
}

std::string_view get_type_label(Kind kind) {
  switch (kind) {
    case Kind::basic: return "basic";
    case Kind::jwt: return "jwt";
    case Kind::api_token: return "api_token";
    case Kind::unknown: break;
  }
  return "unknown";
}

template <class Value>
std::string_view get_result_label(const Result<Value>& result) {
  if (result) return "success";
  switch (result.error().code) {
    case ErrorCode::unauthenticated: return is_invalid_credential(result.error()) ? "invalid" : "expired";
    case ErrorCode::forbidden: return "forbidden";
    case ErrorCode::login_rate_limited: return "rate_limited";
    default: return "error";
  }
}

void count_request(std::string_view type, std::string_view result) { metrics::auth_requests.add({type, result}); }

}  // namespace

class Authenticator::Impl {
 public:
  Impl(AuthOptions options, pg::Pool& pool)
      : options_(std::move(options)),
        pool_(&pool),
        rate_limiter_(options_.login_limits, "login attempts"),
        role_statuses_(pool),
        jwts_(options_.jwt, pool, role_statuses_),
        api_tokens_(pool),
        passwords_(options_, pool, role_statuses_),
        sign_in_verifier_(options_, pool, rate_limiter_, passwords_, role_statuses_),
        sessions_(options_, pool, role_statuses_),
        passkeys_(options_, pool, sign_in_verifier_),
        links_(options_.login_limits, pool) {}

  Result<IdentityPtr> get_anonymous_identity(std::string_view database) {
    if (options_.anonymous_role.empty()) {
      return std::unexpected(
          make_unauthenticated_error("Credentials are required: send an Authorization header with Basic or Bearer"));
    }
    if (auto cached = anonymous_identities_.find(database, Instant())) return std::move(cached->identity);
    VerifiedCredential credential{make_identity(
        {.database = std::string(database), .role = options_.anonymous_role, .login = pool_->service(database)}, {})};
    anonymous_identities_.put(std::string(database), credential);
    return std::move(credential.identity);
  }

  /// Ignores the login rate limits.
  async::Task<Result<IdentityPtr>> verify_credentials(const ParsedAttempt& attempt) {
    switch (attempt.credentials.kind) {
      case Kind::jwt: co_return co_await jwts_.verify(attempt.database, attempt.credentials.value);
      case Kind::api_token: co_return co_await api_tokens_.verify(attempt.database, attempt.credentials.value);
      case Kind::basic: break;
      case Kind::unknown:
        co_return std::unexpected(
            make_unauthenticated_error("The Authorization header must use the Basic or Bearer scheme"));
    }
    if (IdentityPtr identity = co_await passwords_.verify_cached(attempt.database, attempt.login)) co_return identity;
    auto verified = co_await passwords_.verify_uncached(attempt.database, attempt.login);
    if (!verified) co_return std::unexpected(std::move(verified.error()));
    co_return std::move(verified->identity);
  }

  async::Task<Result<IdentityPtr>> verify_with_rate_limit(const ParsedAttempt& attempt) {
    const auto& [kind, value] = attempt.credentials;
    // The limits apply to a cached password too; otherwise an exhausted limit would still reveal the correct one.
    if (kind == Kind::basic && rate_limiter_.is_allowed(attempt.get_rate_limit_key())) {
      if (IdentityPtr identity = co_await passwords_.verify_cached(attempt.database, attempt.login)) co_return identity;
    }
    if (kind == Kind::api_token) {
      if (IdentityPtr identity = api_tokens_.find_cached(attempt.database, value)) co_return identity;
    }
    // A signature or a random token cannot be guessed, so these are subject to the limits only if they are invalid.
    std::optional<Result<IdentityPtr>> result;
    if (kind == Kind::jwt || (kind == Kind::api_token && api_tokens_.was_verified(attempt.database, value))) {
      result = co_await verify_credentials(attempt);
      if (*result || !is_invalid_credential(result->error())) co_return std::move(*result);
    }
    auto reservation = co_await rate_limiter_.reserve_attempt(attempt.get_rate_limit_key());
    if (!reservation) co_return std::unexpected(std::move(reservation.error()));
    if (!result) result = co_await verify_credentials(attempt);
    // During an outage a cached password can still pass, so a different one must count.
    if (*result ||
        !(is_invalid_credential(result->error()) || passwords_.has_other_password(attempt.database, attempt.login))) {
      reservation->refund_attempt();
    }
    co_return std::move(*result);
  }

  async::Task<Result<IssuedToken>> issue_token(Attempt attempt) {
    const ParsedAttempt parsed(attempt);
    auto reservation = co_await rate_limiter_.reserve_attempt(parsed.get_rate_limit_key());
    if (!reservation) co_return std::unexpected(std::move(reservation.error()));
    if (!attempt.authorization) reservation->refund_attempt();
    if (parsed.credentials.kind != Kind::basic) {
      co_return std::unexpected(
          make_unauthenticated_error("Send the user name and password in an Authorization header with Basic"));
    }
    const auto principal = co_await sign_in_verifier_.verify_password(parsed.database, parsed.login);
    if (principal) co_return sign_in_verifier_.issue_token(parsed.database, *principal);
    if (principal.error().code == ErrorCode::unavailable) reservation->refund_attempt();
    co_return std::unexpected(principal.error());
  }

  SignInVerifier& get_sign_in_verifier() { return sign_in_verifier_; }
  SessionStore& get_session_store() { return sessions_; }
  PasskeyService& get_passkey_service() { return passkeys_; }
  LinkVerifier& get_link_verifier() { return links_; }
  async::Task<> maintain() { return jwts_.maintain(); }
  [[nodiscard]] bool can_issue_tokens() const { return !options_.jwt.secret.empty(); }

 private:
  const AuthOptions options_;
  pg::Pool* pool_;
  LoginRateLimiter rate_limiter_;
  RoleStatusCache role_statuses_;
  JwtVerifier jwts_;
  ApiTokenVerifier api_tokens_;
  PasswordVerifier passwords_;
  SignInVerifier sign_in_verifier_;
  SessionStore sessions_;
  PasskeyService passkeys_;
  LinkVerifier links_;
  /// By database name.
  IdentityCache anonymous_identities_;
};

Authenticator::Authenticator(AuthOptions options, pg::Pool& pool)
    : impl_(std::make_unique<Impl>(std::move(options), pool)) {}

Authenticator::~Authenticator() = default;

async::Task<Result<IdentityPtr>> Authenticator::authenticate(Attempt attempt) {
  // A cookie cannot be guessed, and a browser resends an ended one by itself, so the login rate limits do not apply.
  if (attempt.session_cookie) {
    auto identity = co_await get_session_store().verify(attempt.database, *attempt.session_cookie);
    count_request("session", get_result_label(identity));
    co_return identity;
  }
  if (!attempt.authorization) {
    auto identity = impl_->get_anonymous_identity(attempt.database);
    count_request("anonymous", identity ? "success" : "missing");
    co_return identity;
  }
  const ParsedAttempt parsed(attempt);
  auto identity = co_await impl_->verify_with_rate_limit(parsed);
  count_request(get_type_label(parsed.credentials.kind), get_result_label(identity));
  co_return identity;
}

async::Task<Result<IdentityPtr>> Authenticator::recheck(Attempt attempt) {
  if (attempt.session_cookie) co_return co_await get_session_store().verify(attempt.database, *attempt.session_cookie);
  if (!attempt.authorization) co_return impl_->get_anonymous_identity(attempt.database);
  const ParsedAttempt parsed(attempt);
  co_return co_await impl_->verify_credentials(parsed);
}

async::Task<Result<IssuedToken>> Authenticator::issue_token(Attempt attempt) {
  if (!impl_->can_issue_tokens()) {
    co_return std::unexpected(Error{ErrorCode::not_found, "/token is disabled because JWT_SECRET is not set"});
  }
  auto token = co_await impl_->issue_token(attempt);
  metrics::login_attempts.add({get_result_label(token)});
  co_return token;
}

SignInVerifier& Authenticator::get_sign_in_verifier() { return impl_->get_sign_in_verifier(); }

SessionStore& Authenticator::get_session_store() { return impl_->get_session_store(); }

PasskeyService& Authenticator::get_passkey_service() { return impl_->get_passkey_service(); }

LinkVerifier& Authenticator::get_link_verifier() { return impl_->get_link_verifier(); }

async::Task<> Authenticator::maintain() { return impl_->maintain(); }

}  // namespace spindle::auth
