#include "pg/connect_failure.hpp"

#include <re2/re2.h>

#include <format>

#include "base/text.hpp"

namespace spindle::pg {
namespace {

struct ServerError {
  std::string sqlstate;
  std::string message;
};

/// Returns the server's last error, or else libpq's first line. With sslmode=prefer or allow, libpq retries with the
/// other TLS mode; a pg_hba.conf rejection (28000) of that retry must not hide the first error.
ServerError parse_server_error(std::string_view text) {
  // Not static: a detached thread can get here while the process exits.
  const RE2 error_pattern(":  ([0-9][0-9A-Z]{4}|XX000): (.*)", RE2::Latin1);
  ServerError server_error{.message = std::string(text::trim(text.substr(0, text.find('\n'))))};
  re2::StringPiece rest(text.data(), text.size());
  for (ServerError next; RE2::FindAndConsume(&rest, error_pattern, &next.sqlstate, &next.message);) {
    if (server_error.sqlstate.empty() || next.sqlstate != "28000") server_error = next;
  }
  return server_error;
}

/// Maps a pooler's or a proxy's error to the SQLSTATE that PostgreSQL would use. PgBouncer uses 08P01 for all errors,
/// and several hosted proxies use XX000. Their messages are always in English.
std::string normalize_sqlstate(const ServerError& server_error, bool asked_for_password) {
  const auto& [sqlstate, message] = server_error;
  if (sqlstate != "08P01" && sqlstate != "XX000") return sqlstate;
  const auto matches = [&](const char* pattern) { return RE2::PartialMatch(message, RE2(pattern, RE2::Latin1)); };
  // Rejections are tested first, because their messages can include names that the caller chose.
  if (matches("no such database")) return "28000";
  if (matches("(?i)authentication failed|no such user|user not found|(wrong|invalid|incorrect) password") ||
      matches(R"(^\((ENOTFOUND|EINVALIDUSERINFO)\))")) {
    return "28P01";
  }
  // The client limits of PgBouncer, Supavisor and Neon.
  if (matches(R"((?i)^(no more connections allowed|client connections exceeded|\(EMAXCONN|max ?client)"
              R"(|too many connections|failed to acquire permit))")) {
    return "53300";
  }
  // Supavisor starts each of its other errors with a code, and none of them is about the password.
  if (matches(R"(^\(E[A-Z]+\) )")) return sqlstate;
  // An unknown error after the password was sent is a rejection, because an outage would not count toward the limits.
  const bool is_rejection =
      sqlstate == "XX000" && asked_for_password &&
      !matches("(?i)too many|limit|quota|time.?out|timed out|unavailable|request failed|(n't|not|to) (connect|reach)");
  return is_rejection ? "28P01" : sqlstate;
}

std::string get_suggested_fix(const Target& target, const ConnectFailure& failure, std::string_view sqlstate) {
  if (failure.text.contains("does not support SSL")) {
    return "Enable ssl in PostgreSQL or, on a network that you trust, set DB_SSLMODE=disable";
  }
  if (failure.text.contains("certificate")) return "Check DB_SSLMODE, DB_SSLROOTCERT, DB_SSLCERT and DB_SSLKEY";
  if (sqlstate == "28P01" || (sqlstate.empty() && failure.asked_for_password)) {
    if (!target.password && !target.service_password.empty()) return "Check the user and the password in DATABASE_URL";
    return std::format("Set a password for {} (psql's \\password), and put it in PGPASSWORD or .pgpass", target.user);
  }
  if (sqlstate == "53300") return "Lower DB_MAX_TOTAL_CONNS, or raise the connection limit of PostgreSQL or the pooler";
  return "Check that PostgreSQL is running, and that DB_HOST and DB_PORT are correct";
}

Error make_connect_error(const Target& target, const ConnectFailure& failure, const ServerError& server_error) {
  const std::string& sqlstate = server_error.sqlstate;
  const bool is_database_missing = sqlstate == "3D000" || sqlstate == "55000";
  const bool is_connect_denied = sqlstate == "42501";
  if (target.password) {
    if (sqlstate.starts_with("28")) return make_login_rejected_error(server_error.message);
    if ((is_database_missing || is_connect_denied) && !failure.asked_for_password)
      return make_password_not_checked_error(target);
    if (is_connect_denied) {
      return {.code = ErrorCode::forbidden,
              .message = "This role may not connect to the database",
              .debug = server_error.message};
    }
  }
  if (is_database_missing) return make_not_served_error(target, server_error.message);
  // pg_hba.conf often lists only the served databases. The others must be indistinguishable from nonexistent ones.
  if (is_connect_denied || sqlstate == "28000") {
    Error error = make_not_served_error(target, server_error.message);
    error.debug = std::format(
        "{}. Run `pgspindle install`, and allow {} to connect to the database: pg_hba.conf and GRANT CONNECT",
        server_error.message, target.user);
    return error;
  }
  Error error = make_unavailable_error(std::format("Cannot connect to PostgreSQL at {}:{}: {}. {}",
                                                   target.hosts.front(), target.ports.front(), server_error.message,
                                                   get_suggested_fix(target, failure, sqlstate)));
  if (sqlstate.empty() && failure.is_password_missing) error.sqlstate = "28P01";
  return error;
}

}  // namespace

Error classify_connect_failure(const Target& target, const ConnectFailure& failure) {
  ServerError server_error = parse_server_error(failure.text);
  // PostgreSQL checks the connection limits of roles and databases after authentication. A proxy may not.
  const bool is_password_accepted = server_error.sqlstate == "53300" && failure.asked_for_password;
  server_error.sqlstate = normalize_sqlstate(server_error, failure.asked_for_password);
  Error error = make_connect_error(target, failure, server_error);
  // A rejected login has no SQLSTATE, which would reveal which databases exist.
  if (error.code != ErrorCode::unauthenticated && error.sqlstate.empty()) error.sqlstate = server_error.sqlstate;
  error.is_credential_authentic = is_password_accepted;
  return error;
}

Error make_login_rejected_error(std::string cause) {
  return {.code = ErrorCode::unauthenticated, .message = "Invalid credentials", .debug = std::move(cause)};
}

Error make_password_not_checked_error(const Target& target) {
  return make_login_rejected_error(
      std::format("PostgreSQL did not ask for the password of {}, so it was not verified. Use scram-sha-256 in "
                  "pg_hba.conf, instead of trust, peer or cert",
                  target.user));
}

Error make_not_served_error(const Target& target, std::string_view cause) {
  const std::string fix = std::format("run `pgspindle install {}`", target.database);
  return {.code = ErrorCode::not_found,
          .message = std::format("Database \"{}\" is not served here. If it exists, {}", target.database, fix),
          .debug = std::format("{}. To serve the database, {}", cause, fix)};
}

}  // namespace spindle::pg
