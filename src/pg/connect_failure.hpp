#pragma once

#include <string_view>

#include "base/error.hpp"
#include "pg/connector.hpp"

/// Connection errors. `code` and `message` are for the caller; `debug` has the cause and the fix, for the log.
namespace spindle::pg {

struct ConnectFailure {
  /// libpq's verbose message.
  std::string_view text;
  bool asked_for_password = false;
  /// The server asked for a password, and libpq had none.
  bool is_password_missing = false;
};

/// Sets `is_credential_authentic` if PostgreSQL accepted the password and then reported a connection limit.
Error classify_connect_failure(const Target& target, const ConnectFailure& failure);
Error make_login_rejected_error(std::string cause);
Error make_password_not_checked_error(const Target& target);
/// The database does not exist, or `pgspindle install` has not run in it.
Error make_not_served_error(const Target& target, std::string_view cause);

}  // namespace spindle::pg
