#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/error.hpp"

namespace spindle::auth {

/// `cause` is for the access log. It is never sent to the caller, even with SQL_ERROR_DETAIL.
inline Error make_unauthenticated_error(std::string message, std::string cause = {}) {
  return {.code = ErrorCode::unauthenticated, .message = std::move(message), .debug = std::move(cause)};
}

/// For an authentic credential that has expired or been revoked. It does not count toward the login rate limits.
inline Error make_expired_credential_error(std::string message) {
  return {.code = ErrorCode::unauthenticated, .message = std::move(message), .is_credential_authentic = true};
}

/// The same message for every `cause`, so that it does not reveal which users and databases exist.
Error make_wrong_password_error(std::string_view password, std::string cause);

/// Returns the `result` label of the session and passkey metrics.
std::string_view get_error_label(const Error& error);

/// Returns the error for the caller if `query_error` is a server failure, which says nothing about the credential.
std::optional<Error> to_outage_error(const Error& query_error);

}  // namespace spindle::auth
