#include "auth/password_verifier.hpp"

#include <format>

#include "auth/claims.hpp"
#include "auth/errors.hpp"
#include "base/crypto.hpp"
#include "base/text.hpp"
#include "json/writer.hpp"
#include "pg/connect_failure.hpp"
#include "pg/pool/pool.hpp"

namespace spindle::auth {
namespace {

/// Only a superuser can see that a password has changed, so a password in use is verified again this often.
constexpr Duration password_ttl = 10s;
constexpr Duration password_refresh_age = 8s;
constexpr Duration session_user_query_timeout = 10s;
constexpr std::string_view undefined_object_sqlstate = "42704";

std::string make_login_key(std::string_view database, std::string_view user) {
  return text::concat({database, std::string_view("\0", 1), user});
}

std::string make_verification_key(std::string_view database, const UserAndPassword& login) {
  return crypto::sha256(login.password) + make_login_key(database, login.user);
}

bool has_password(const VerifiedLogin& login, std::string_view password) {
  return crypto::equal_in_constant_time(login.password_hash, crypto::sha256(password));
}

/// Some poolers route by a suffix of the login name, as in `alice.project`, and remove it. A suffix is accepted only if
/// DB_USER has the same one.
bool is_login_name_for_role(std::string_view login_name, std::string_view role, std::string_view service_user) {
  if (!login_name.starts_with(role)) return false;
  const std::string_view suffix = login_name.substr(role.size());
  return suffix.empty() || ((suffix.starts_with('.') || suffix.starts_with('@')) && service_user.ends_with(suffix));
}

}  // namespace

async::Task<IdentityPtr> PasswordVerifier::verify_cached(std::string_view database, const UserAndPassword& login) {
  const auto cached = find_login(make_login_key(database, login.user));
  if (!cached || !has_password(*cached, login.password)) co_return nullptr;
  const auto age = Clock::now() - cached->verified_at;
  if (age >= password_ttl) co_return nullptr;

  const std::string& role = cached->identity->role;
  const auto status = co_await role_statuses_->get_status(database, role);
  // If the service login cannot read the status, a recent connection as the user is equivalent.
  if (!status) co_return age < RoleStatusCache::ttl ? cached->identity : nullptr;
  if (!cached->role_binding.matches(*status) || !check_role_allowed(role, *status)) co_return nullptr;
  if (age >= password_refresh_age) async::spawn(refresh(std::string(database), login));
  co_return cached->identity;
}

async::Task<Result<VerifiedLogin>> PasswordVerifier::verify_uncached(std::string_view database,
                                                                     const UserAndPassword& login) {
  if (!options_->is_basic_auth_enabled) {
    co_return std::unexpected(make_unauthenticated_error("Database passwords are disabled (BASIC_AUTH=false)"));
  }
  if (auto valid = validate_login_syntax(login); !valid) co_return std::unexpected(std::move(valid.error()));
  const async::SingleFlightOptions flight_options{.min_start_time = Clock::now() - RoleStatusCache::ttl};
  auto verified = *co_await verifications_.run(make_verification_key(database, login), connect_as_user(database, login),
                                               flight_options);
  if (!verified) {
    if (verified.error().code != ErrorCode::unauthenticated) co_return verified;
    co_return std::unexpected(make_wrong_password_error(login.password, verified.error().debug));
  }
  // This also replaces a cached status from before the role was created or allowed to log in.
  const std::string& role = verified->identity->role;
  if (const auto status = co_await role_statuses_->get_status(database, role, 0s)) {
    if (auto allowed = check_role_allowed(role, *status); !allowed) {
      evict_login(make_login_key(database, login.user), verified->password_hash);
      co_return std::unexpected(std::move(allowed.error()));
    }
  }
  co_return verified;
}

bool PasswordVerifier::has_other_password(std::string_view database, const UserAndPassword& login) {
  const auto cached = find_login(make_login_key(database, login.user));
  return cached && Clock::now() - cached->verified_at < password_ttl && !has_password(*cached, login.password);
}

std::optional<VerifiedLogin> PasswordVerifier::find_login(const std::string& key) {
  const std::scoped_lock lock(mutex_);
  const VerifiedLogin* const cached = logins_.find(key);
  if (cached == nullptr || pool_->is_retired(*cached->identity->login)) return std::nullopt;
  return *cached;
}

void PasswordVerifier::evict_login(const std::string& key, std::string_view password_hash) {
  const std::scoped_lock lock(mutex_);
  const VerifiedLogin* const cached = logins_.find(key);
  if (cached == nullptr || !crypto::equal_in_constant_time(cached->password_hash, password_hash)) return;
  pool_->retire(*cached->identity->login);
  logins_.erase(key);
}

VerifiedLogin PasswordVerifier::store_login(const pg::Target& target, const SessionUser& user, Instant verified_at) {
  const std::string key = make_login_key(target.database, target.user);
  const std::scoped_lock lock(mutex_);
  if (VerifiedLogin* const cached = logins_.find(key)) {
    pg::UserPool& user_pool = *cached->identity->login;
    if (has_password(*cached, *target.password) && cached->role_binding.role_oid == user.status.oid &&
        !pool_->is_retired(user_pool)) {
      cached->verified_at = verified_at;
      return *cached;
    }
    pool_->retire(user_pool);
  }
  const std::string claims = merge_claims({}, {{"sub", json::quote(user.role)}});
  Identity identity{.credential = Credential::basic,
                    .database = target.database,
                    .role = user.role,
                    .login = pool_->make_user_pool(target)};
  return logins_.put(key, {.identity = make_identity(std::move(identity), json::View::from_trusted(claims)),
                           .role_binding = {.role_oid = user.status.oid, .requires_login = true},
                           .password_hash = crypto::sha256(*target.password),
                           .verified_at = verified_at});
}

async::Task<> PasswordVerifier::refresh(std::string database, UserAndPassword login) {
  auto flight = verifications_.join(make_verification_key(database, login));
  if (flight.is_leader()) flight.set_result(co_await connect_as_user(database, login));
}

async::Task<Result<VerifiedLogin>> PasswordVerifier::connect_as_user(std::string_view database,
                                                                     const UserAndPassword& login) {
  if (!pg::is_valid_database_name(database) || !pg::is_valid_connection_parameter(login.user)) {
    co_return std::unexpected(
        pg::make_login_rejected_error("The database name or the user name is not a valid identifier"));
  }
  const Instant start_time = Clock::now();
  const std::string key = make_login_key(database, login.user);
  pg::Target target = options_->service_target;
  target.database = database;
  target.user = login.user;
  target.password = login.password;

  auto lease = co_await pool_->open_connection(target, std::hash<std::string>{}(key));
  if (!lease && lease.error().is_credential_authentic) {
    // The user is at a connection limit, and can keep using the connections that are open.
    if (const auto cached = find_login(key); cached && has_password(*cached, login.password)) {
      co_return store_login(target, {cached->identity->role, {.oid = cached->role_binding.role_oid}}, start_time);
    }
  }
  Result<SessionUser> user;
  if (lease) {
    user = co_await check_session_user(*lease, target);
  } else {
    user = std::unexpected(std::move(lease.error()));
  }
  if (!user) {
    if (!to_outage_error(user.error())) evict_login(key, crypto::sha256(login.password));
    co_return std::unexpected(std::move(user.error()));
  }
  const auto previous = find_login(key);
  VerifiedLogin verified = store_login(target, *user, start_time);
  // An existing pool does not need another connection for each verification.
  if (!previous || previous->identity != verified.identity) pool_->adopt(std::move(*lease), verified.identity->login);
  co_return verified;
}

async::Task<Result<PasswordVerifier::SessionUser>> PasswordVerifier::check_session_user(
    pg::Lease& lease, const pg::Target& target) const {
  std::string sql =
      std::format("SELECT {}, rolname FROM pg_catalog.pg_roles WHERE rolname OPERATOR(pg_catalog.=) session_user",
                  role_status_columns);
  const auto rows = co_await lease->query(std::move(sql), {}, Clock::now() + session_user_query_timeout);
  // A pooler accepts logins, and reuses server connections, of roles that have been dropped or disabled.
  if (rows ? rows->get_row_count() == 0 : rows.error().sqlstate == undefined_object_sqlstate) {
    co_return std::unexpected(
        pg::make_login_rejected_error(std::format("The role of user {} has been dropped", target.user)));
  }
  if (!rows) co_return std::unexpected(pg::make_unavailable_error(rows.error().debug));
  SessionUser user{std::string(rows->get_value(0, role_status_column_count)), parse_role_status(*rows, 0)};

  if (!is_login_name_for_role(target.user, user.role, options_->service_target.user)) {
    co_return std::unexpected(Error{.code = ErrorCode::forbidden,
                                    .message = "The connection pooler maps this user to a different role",
                                    .debug = std::format("session_user differs from the login name: user {} runs as "
                                                         "{}. Remove the forced user from the pooler's configuration",
                                                         target.user, user.role)});
  }
  if (!user.status.can_login) {
    co_return std::unexpected(
        pg::make_login_rejected_error(std::format("Role {} is NOLOGIN or past its VALID UNTIL", user.role)));
  }
  user.status.is_service_login = target.user == options_->service_target.user;
  if (auto allowed = check_role_allowed(user.role, user.status); !allowed)
    co_return std::unexpected(std::move(allowed.error()));
  co_return user;
}

}  // namespace spindle::auth
