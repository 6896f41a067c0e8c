#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace spindle {

/// The error categories. Each maps to one HTTP status and one JSON-RPC error code.
enum class ErrorCode : std::uint8_t {
  parse_error,
  invalid_request,
  method_not_found,
  /// Unknown route, or a database that the gateway does not serve.
  not_found,
  invalid_params,
  duplicate_request,
  forbidden,
  unauthenticated,
  login_rate_limited,
  unavailable,
  timeout,
  conflict,
  too_large,
  outcome_unknown,
  /// The function raised a PTxxx error, which is meant for the caller.
  application_error,
  rolled_back,
  idempotency_key_reused,
  /// A limit from `pgarachne.set_rate_limit` rejected the call.
  rate_limited,
  /// The client disconnected, so this error is never delivered.
  cancelled,
  internal,
};

struct Error {
  ErrorCode code = ErrorCode::internal;
  /// Safe to show to the caller.
  std::string message;
  /// If nonzero, overrides the HTTP status of `code`.
  int status = 0;
  int retry_after_seconds = 0;
  std::string sqlstate;
  /// The original message from PostgreSQL or a library. Sent to callers only if SQL_ERROR_DETAIL is enabled.
  std::string debug;
  /// DETAIL and HINT. They may contain row data, so they are never logged, and are sent to callers only for
  /// ErrorCode::application_error.
  std::string detail;
  std::string hint;
  /// For ErrorCode::duplicate_request: the JSON result of the first call with the same idempotency key.
  std::string first_result;
  /// DB_PRE_REQUEST raised it, so the called function never started.
  bool is_from_pre_request = false;
  /// The credential passed verification, but it has expired or been revoked, or its role is at a connection limit.
  bool is_credential_authentic = false;
  /// Further string members of `error.data`, by name, such as the `constraint` that was violated.
  std::vector<std::pair<std::string_view, std::string>> data;

  [[nodiscard]] int get_http_status() const;
  [[nodiscard]] int get_rpc_code() const;
  /// The most specific text, for a log: `debug`, or else `message`.
  [[nodiscard]] const std::string& get_cause() const { return debug.empty() ? message : debug; }
};

/// Returns an ErrorCode::too_large error such as "The request body is larger than MAX_REQUEST_BYTES (2097152)".
Error make_limit_error(std::string_view subject, std::string_view limit_name, std::uint64_t limit);

}  // namespace spindle
