#include "call/observation/observations.hpp"

#include "call/redaction.hpp"

namespace spindle::call {

std::string_view get_logged_method(const PlannedCall& call) {
  constexpr std::size_t max_method_bytes = 256;
  if (call.evaluation != nullptr) return "(gateway query)";
  if (call.plan && call.plan->description.function) return call.plan->description.function->label;
  return std::string_view(call.call->method).substr(0, max_method_bytes);
}

const Error* CallObservation::get_error() const {
  return outcome.result || outcome.result.error().sqlstate.starts_with("PM") ? nullptr : &outcome.result.error();
}

int CallObservation::get_status() const {
  const Error* const error = get_error();
  return error == nullptr ? 200 : error->get_http_status();
}

std::string CallObservation::format_cause() const {
  const Error& error = outcome.result.error();
  if (!error.debug.empty()) return error.debug;
  // The path of an invalid value consists of the caller's keys.
  return error.code == ErrorCode::invalid_params ? redact_params(error.message, call.call->params) : error.message;
}

}  // namespace spindle::call
