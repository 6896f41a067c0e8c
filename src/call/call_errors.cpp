#include "call/call_errors.hpp"

#include <algorithm>
#include <array>
#include <format>

#include "base/text.hpp"
#include "base/version.hpp"
#include "call/redaction.hpp"
#include "call/typed_call.hpp"
#include "pg/quote.hpp"
#include "pg/schema_digest.hpp"

namespace spindle::call {
namespace {

struct SqlstateMapping {
  /// A whole SQLSTATE, or a class.
  std::string_view prefix;
  ErrorCode code;
  /// Replaces PostgreSQL's message, which names tables, columns and values.
  std::string_view message;
};

constexpr auto sqlstate_mappings = std::to_array<SqlstateMapping>({
    {"22001", ErrorCode::invalid_params, "Invalid params: a value is too long"},
    {"22003", ErrorCode::invalid_params, "Invalid params: a number is out of range"},
    {"22007", ErrorCode::invalid_params, "Invalid params: a date or time has the wrong format"},
    {"22008", ErrorCode::invalid_params, "Invalid params: a date or time is out of range"},
    {"22P02", ErrorCode::invalid_params, "Invalid params: a value has the wrong type or format"},
    {"22P05", ErrorCode::invalid_params,
     "Invalid params: they hold \\u0000, or a character that the database cannot store"},
    {"22", ErrorCode::invalid_params, "Invalid params"},
    {"23502", ErrorCode::conflict, "Constraint violated: a required value is missing"},
    {"23503", ErrorCode::conflict, "Constraint violated: a related record is missing, or still refers to this one"},
    {"23505", ErrorCode::conflict, "Constraint violated: such a record exists already"},
    {"23514", ErrorCode::conflict, "Constraint violated: a value is not allowed"},
    {"23", ErrorCode::conflict, "Constraint violated"},
    {"25P03", ErrorCode::timeout, "The call timed out"},
    {"25P04", ErrorCode::timeout, "The call timed out"},
    {"40001", ErrorCode::conflict, "The call kept conflicting with concurrent ones; try again"},
    {"40P01", ErrorCode::conflict, "The call kept deadlocking with concurrent ones; try again"},
    {"42501", ErrorCode::forbidden, "Permission denied"},
    {"57014", ErrorCode::timeout, "The call timed out"},
    {sqlstate::stale_plan, ErrorCode::forbidden, "Permission denied"},
    {sqlstate::forbidden_role, ErrorCode::forbidden, "A call cannot run as a superuser or as the service login"},
    {"", ErrorCode::internal, "Function call failed"},
});

/// The status of PT400 to PT599, or zero.
int get_application_status(std::string_view code) {
  const auto status = code.starts_with("PT") ? text::to_integer(code.substr(2)).value_or(0) : 0;
  return status >= 400 && status <= 599 ? static_cast<int>(status) : 0;
}

/// The innermost function in a CONTEXT. Its other lines can quote SQL that contains the caller's values.
std::string_view get_error_location(const pg::Diagnostic& diagnostic) {
  for (const std::string_view line : text::split(diagnostic.context, '\n')) {
    if (line.starts_with("PL/pgSQL function ") || line.starts_with("SQL function ")) return line;
  }
  return {};
}

std::string get_advice(const PipelineError& error, const PlannedCall& call, const CallOptions& options) {
  const std::string& code = error.diagnostic.sqlstate;
  if (code == "P0001") return "To show this message to the caller, raise it USING ERRCODE = 'PT400' (PT400 to PT599)";
  if (code == "25006" && !error.is_standby && call.plan && call.plan->is_read_only) {
    return "STABLE and IMMUTABLE functions run read-only: declare one that writes VOLATILE";
  }
  if (error.stage == Stage::identity && code == "42501") {
    return std::format("Run GRANT {} TO {}", pg::quote_identifier(call.get_identity().role),
                       pg::quote_identifier(options.service_login));
  }
  if (error.stage == Stage::hook && is_statement_error(error)) {
    return "DB_PRE_REQUEST must name a function without arguments that every caller may execute";
  }
  if (error.stage == Stage::role_settings) return "Check the role's ALTER ROLE … SET values";
  return {};
}

/// For a connection that was lost, or that PostgreSQL ended.
Error map_connection_error(const PipelineError& error) {
  const bool is_terminated_before_commit = error.diagnostic.sqlstate == "57P01" && error.stage < Stage::end_transaction;
  if (error.interruption && (!error.is_commit_sent || is_terminated_before_commit)) {
    return make_interruption_error(*error.interruption);
  }
  return error.is_commit_sent ? make_outcome_unknown_error({}) : pg::make_unavailable_error({});
}

Error map_diagnostic(const PipelineError& error, const PlannedCall& call, const CallOptions& options) {
  const pg::Diagnostic& diagnostic = error.diagnostic;
  const std::string& code = diagnostic.sqlstate;
  if (error.interruption && code == "57014") return make_interruption_error(*error.interruption);
  if (diagnostic.severity != "ERROR" && code != "25P03" && code != "25P04") return map_connection_error(error);
  if (const int status = get_application_status(code))
    return {ErrorCode::application_error, diagnostic.message, status};
  if (code == sqlstate::result_too_large) {
    return error.stage == Stage::files
               ? make_limit_error("A file", "FILE_MAX_BYTES", options.max_file_bytes)
               : make_limit_error("The result", "MAX_RESPONSE_BYTES", options.max_response_bytes);
  }
  if (code == "25006" && error.is_standby) {
    return {.code = ErrorCode::unavailable,
            .message = "The database is a read-only standby, and this call writes",
            .retry_after_seconds = 1};
  }
  if (error.stage <= Stage::describe && (code == "42883" || code == "3F000")) {
    // One of the gateway's own functions is missing.
    return pg::make_schema_mismatch_error(call.get_identity().database, schema_version);
  }
  if (error.stage == Stage::identity && (code == "22023" || code == "42501")) {
    return {ErrorCode::forbidden, "SET ROLE failed: the role does not exist or is not granted to DB_USER"};
  }
  if (error.stage < Stage::identity) return {ErrorCode::internal, "Function call failed"};
  if (auto typed_error = map_typed_call_error(error, call)) return std::move(*typed_error);
  // Params that nest too deeply fail while they are bound, outside any function. A recursion has a line of context for
  // each level, whatever the server's language.
  if (code == "54001" && get_error_location(diagnostic).empty() && !diagnostic.context.contains('\n')) {
    return {ErrorCode::invalid_params, "Invalid params: they nest too deeply"};
  }
  if (code == "42725" && is_function_stage(error.stage) && is_statement_error(error) && call.evaluation == nullptr) {
    return make_overload_error(call.plan->description.function->label + "(jsonb)");
  }
  const auto* const mapping = std::ranges::find_if(
      sqlstate_mappings, [&](const SqlstateMapping& candidate) { return code.starts_with(candidate.prefix); });
  return {mapping->code, std::string(mapping->message)};
}

}  // namespace

Error map_pipeline_error(const PipelineError& error, const PlannedCall& call, const CallOptions& options) {
  if (error.gateway_error) return *error.gateway_error;
  const pg::Diagnostic& diagnostic = error.diagnostic;
  Error result = map_diagnostic(error, call, options);
  if (!diagnostic.sqlstate.starts_with("PS")) result.sqlstate = diagnostic.sqlstate;
  result.detail = diagnostic.detail;
  result.hint = diagnostic.hint;
  if (diagnostic.sqlstate.starts_with("23")) {
    result.data.emplace_back("constraint", diagnostic.constraint);
    result.data.emplace_back("column", diagnostic.column);
  }
  result.is_from_pre_request = error.stage == Stage::hook;
  // The gateway's own statements name the role, which is also a claim, but no other value of the caller.
  const bool is_about_role = error.stage == Stage::identity && result.code != ErrorCode::invalid_params;
  const bool is_typed = call.plan && call.plan->description.function && call.plan->description.function->signature;
  result.debug = is_about_role ? diagnostic.message
                               : redact_message(diagnostic, *call.call, call.get_identity().claims,
                                                call.context->headers, is_typed);
  if (const auto location = get_error_location(diagnostic); !location.empty() && !is_about_role) {
    result.debug += std::format(" ({})", location);
  }
  if (const std::string advice = get_advice(error, call, options); !advice.empty()) result.debug += ". " + advice;
  return result;
}

bool is_statement_error(const PipelineError& error) {
  const std::string_view context = error.diagnostic.context;
  // log_parameter_max_length_on_error adds `unnamed portal with parameters: $1 = ...` to every error, in the language
  // of lc_messages. A function's context would come first, and has a quote, a parenthesis or a line break before that.
  const std::size_t delimiter = context.find_first_of("\"(:\n");
  return context.empty() || (delimiter != std::string_view::npos && context.substr(delimiter).starts_with(": $1 = "));
}

Error make_overload_error(std::string_view signature) {
  return {ErrorCode::internal,
          std::format("Function call failed: PostgreSQL cannot tell {} from an overload whose other arguments have "
                      "defaults. Rename one of them, or drop the defaults",
                      signature)};
}

bool is_statement_missing(const PipelineError& error) {
  return error.diagnostic.sqlstate == "26000" && is_statement_error(error);
}

bool is_function_stage(Stage stage) { return stage >= Stage::reserve_key && stage <= Stage::files; }

Error make_cancelled_error() { return {ErrorCode::cancelled, "The call was cancelled"}; }

Error make_interruption_error(ErrorCode reason) {
  if (reason == ErrorCode::cancelled) return make_cancelled_error();
  return {ErrorCode::timeout, "The call took longer than CALL_TIMEOUT"};
}

Error make_outcome_unknown_error(std::string cause) {
  return {.code = ErrorCode::outcome_unknown,
          .message = "The database did not confirm the call: it may or may not have taken effect",
          .debug = std::move(cause)};
}

Error make_rolled_back_error() {
  return {ErrorCode::rolled_back, "Rolled back, because another call of the atomic batch failed"};
}

}  // namespace spindle::call
