#pragma once

#include <string>
#include <string_view>

#include "call/observation/call_record.hpp"

/// What the access log and the tracer receive.
namespace spindle::call {

struct CallObservation {
  /// Null if the call succeeded, or only requested input from an MCP client.
  [[nodiscard]] const Error* get_error() const;
  [[nodiscard]] int get_status() const;
  /// The cause of `get_error`, without the caller's values.
  [[nodiscard]] std::string format_cause() const;

  const PlannedCall& call;
  const Outcome& outcome;
  telemetry::TimeRange time;
};

struct RequestObservation {
  const telemetry::RequestRecord& record;
  std::string_view request_id;
  std::string_view client_address;
  std::string_view http_method;
  /// The route's pattern. The path itself can contain a secret.
  std::string_view route;
  std::string_view database;
  /// Null unless the request was authenticated.
  const auth::Identity* identity = nullptr;
  /// Zero if no response was started.
  int status = 0;
  telemetry::TimeRange time;
};

/// The function's name from the catalog or, if there is none, the name that the caller sent.
std::string_view get_logged_method(const PlannedCall& call);

}  // namespace spindle::call
