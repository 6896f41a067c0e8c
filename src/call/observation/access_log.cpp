#include "call/observation/access_log.hpp"

#include <array>
#include <charconv>
#include <functional>
#include <memory>

#include "auth/claims.hpp"
#include "call/redaction.hpp"
#include "config/settings.hpp"
#include "telemetry/log.hpp"
#include "telemetry/metric_definitions.hpp"
#include "telemetry/trace_context.hpp"

namespace spindle::call {
namespace {

/// The fields of one line, with storage on the stack for those that need formatting.
class AccessLine {
 public:
  AccessLine(std::string_view request_id, const telemetry::RequestRecord* record, std::string_view database) {
    add_text("request_id", request_id);
    add_text("trace_id", record == nullptr ? "" : telemetry::format_trace_id(record->trace.trace_id, trace_id_));
    add_text("database", database);
  }
  AccessLine(const AccessLine&) = delete;
  AccessLine& operator=(const AccessLine&) = delete;
  ~AccessLine() = default;

  /// `value` must outlive the line.
  void add_text(std::string_view name, std::string_view value) { fields_.at(field_count_++) = {name, value}; }

  void add_integer(std::string_view name, std::int64_t value) { add_number(name, value); }

  void add_milliseconds(std::string_view name, Clock::duration duration) {
    add_number(name, static_cast<double>(duration / 1us) / 1000, std::chars_format::fixed);
  }

  void add_identity(const auth::Identity& identity) {
    subject_ = auth::get_subject_text(json::View::from_trusted(identity.claims)).value_or("");
    add_text("role", identity.role);
    add_text("sub", subject_);
  }

  void add_error(const Error& error, std::string_view cause) {
    add_integer("code", error.get_rpc_code());
    if (!error.sqlstate.empty()) add_text("sqlstate", error.sqlstate);
    add_text("cause", cause);
  }

  void write(log::Level level, std::string_view message, std::uint64_t suppressed_count) {
    if (suppressed_count > 0) add_number("suppressed", suppressed_count);
    log::write_fields(level, message, std::span(fields_).first(field_count_));
  }

 private:
  static constexpr std::size_t max_fields = 16;

  template <class... Arguments>
  void add_number(std::string_view name, Arguments... arguments) {
    auto& buffer = numbers_.at(field_count_);
    const char* const end = std::to_chars(buffer.data(), std::to_address(buffer.end()), arguments...).ptr;
    fields_.at(field_count_++) = {name, std::string_view(buffer.data(), end), true};
  }

  std::array<log::Field, max_fields> fields_;
  std::size_t field_count_ = 0;
  std::array<std::array<char, 24>, max_fields> numbers_{};
  std::array<char, 2 * sizeof(telemetry::TraceId)> trace_id_{};
  std::string subject_;
};

log::Level get_log_level(const Error* error, bool is_slow) {
  if (error != nullptr && (error->code == ErrorCode::internal || error->code == ErrorCode::outcome_unknown))
    return log::Level::error;
  return is_slow ? log::Level::warn : log::Level::info;
}

}  // namespace

AccessLog::AccessLog(const config::Settings& settings)
    : is_enabled_(settings.access_log != "off"),
      logs_every_call_(settings.access_log == "all"),
      slow_call_threshold_(settings.slow_call_threshold) {}

void AccessLog::log_call(const CallObservation& observation) {
  const Clock::duration duration = observation.time.end - observation.time.start;
  const bool is_slow = duration >= slow_call_threshold_;
  const Error* const error = observation.get_error();
  const bool is_selected = logs_every_call_ && observation.call.evaluation == nullptr;
  // A failed atomic batch is reported by the call that caused its rollback.
  const bool is_notable = error != nullptr ? error->code != ErrorCode::rolled_back : is_slow;
  const log::Level level = get_log_level(error, is_slow);
  if (!is_enabled_ || !(is_notable || is_selected) || !log::is_enabled(level)) return;
  // The label, unlike the method, is not chosen by the caller.
  const std::string_view kind = error != nullptr ? "error" : "slow";
  const auto suppressed_count =
      logs_every_call_ ? 0 : admit_line(kind, observation.outcome.method_label, observation.get_status());
  if (!suppressed_count) return;

  const RequestContext& context = *observation.call.context;
  const std::string cause = error != nullptr ? observation.format_cause() : "";
  AccessLine line(context.request_id, context.record, context.identity->database);
  line.add_text("method", get_logged_method(observation.call));
  line.add_identity(*context.identity);
  line.add_integer("status", observation.get_status());
  if (error != nullptr) line.add_error(*error, cause);
  line.add_milliseconds("duration_ms", duration);
  line.add_milliseconds("pool_wait_ms", observation.call.record->pool_wait_time);
  line.add_milliseconds("postgres_ms", observation.call.record->postgres_time);
  const std::string_view success_message = is_slow ? "Slow call" : "Call";
  line.write(level, error != nullptr ? "Call failed" : success_message, *suppressed_count);
}

void AccessLog::log_warning(const PlannedCall& call, const pg::Diagnostic& warning) {
  if (!is_enabled_ || !log::is_enabled(log::Level::warn)) return;
  const std::string_view method = get_logged_method(call);
  const auto suppressed_count = admit_line("warning", method, 0);
  if (!suppressed_count) return;

  const auth::Identity& identity = call.get_identity();
  const std::string cause = redact_message(warning, *call.call, identity.claims, call.context->headers);
  AccessLine line(call.context->request_id, call.context->record, identity.database);
  line.add_text("method", method);
  line.add_identity(identity);
  line.add_text("sqlstate", warning.sqlstate);
  line.add_text("cause", cause);
  line.write(log::Level::warn, "Function warning", *suppressed_count);
}

void AccessLog::log_request(const RequestObservation& observation) {
  const Error* const error = observation.record.error.get();
  if (!is_enabled_ || error == nullptr) return;
  const log::Level level = get_log_level(error, false);
  if (!log::is_enabled(level)) return;
  const auto suppressed_count = logs_every_call_ ? 0 : admit_line("error", observation.route, error->get_http_status());
  if (!suppressed_count) return;

  AccessLine line(observation.request_id, &observation.record, observation.database);
  line.add_text("route", observation.route);
  line.add_text("client_address", observation.client_address);
  if (observation.identity != nullptr) line.add_identity(*observation.identity);
  line.add_integer("status", observation.status);
  line.add_error(*error, error->get_cause());
  line.add_milliseconds("duration_ms", observation.time.end - observation.time.start);
  line.write(level, "Request failed", *suppressed_count);
}

std::optional<std::uint64_t> AccessLog::admit_line(std::string_view kind, std::string_view subject, int code) {
  const std::size_t hash = std::hash<std::string_view>{}(subject) + static_cast<std::size_t>(code);
  const auto suppressed_count = sampler_.admit_line(hash, Clock::now());
  if (!suppressed_count) metrics::log_lines_suppressed.add({kind});
  return suppressed_count;
}

}  // namespace spindle::call
