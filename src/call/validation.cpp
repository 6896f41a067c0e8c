#include "call/validation.hpp"

#include <algorithm>
#include <format>
#include <set>

#include "base/text.hpp"
#include "call/typed_call.hpp"
#include "catalog/text_params.hpp"

namespace spindle::call {
namespace {

/// Above any limit, and small enough that a sum cannot overflow.
constexpr std::uint64_t max_counted_exponent = std::uint64_t{1} << 32U;

/// The index of the quote that ends the string whose content starts at `index`.
std::size_t find_string_end(std::string_view json, std::size_t index) {
  while (index < json.size() && json[index] != '"') index += json[index] == '\\' ? 2 : 1;
  return index;
}

/// The numbers of a json argument were inside a string when the size of the request was checked.
Result<std::string> convert_params(const catalog::Signature& signature, std::string_view params,
                                   std::size_t max_bytes) {
  auto converted = convert_text_params(signature, json::View::from_trusted(params));
  if (!converted || count_exponent_bytes(*converted) <= max_bytes) return converted;
  return std::unexpected(
      make_limit_error("The request, with its numbers written out in full,", "MAX_REQUEST_BYTES", max_bytes));
}

}  // namespace

std::uint64_t count_exponent_bytes(std::string_view json) {
  std::uint64_t total = 0;
  for (std::size_t index = 0; index < json.size(); ++index) {
    if (json[index] == '"') {
      index = find_string_end(json, index + 1);
    } else if ((json[index] == 'e' || json[index] == 'E') && index > 0 && text::is_digit(json[index - 1])) {
      if (index + 1 < json.size() && (json[index + 1] == '+' || json[index + 1] == '-')) ++index;
      std::uint64_t exponent = 0;
      while (index + 1 < json.size() && text::is_digit(json[index + 1])) {
        exponent = std::min((exponent * 10) + static_cast<std::uint64_t>(json[++index] - '0'), max_counted_exponent);
      }
      total += exponent;
    }
  }
  return total;
}

std::uint64_t count_exponent_bytes(const Call& call) {
  std::uint64_t total = count_exponent_bytes(call.params);
  // An MCP client's answers reach SQL as JSON in a setting.
  for (const LocalSetting& setting : call.settings) {
    if (setting.value.starts_with('{')) total += count_exponent_bytes(setting.value);
  }
  return total;
}

Status validate_call(PlannedCall& call, const CallOptions& options) {
  if (call.evaluation != nullptr) return {};
  call.typed_call = nullptr;
  if (Status selected = select_overload(call); !selected) return selected;
  const CallPlan& plan = *call.plan;
  const auto& function = plan.description.function;
  if (!function) {
    return std::unexpected(Error{.code = ErrorCode::method_not_found,
                                 .message = "Method not found: " + call.call->method,
                                 .debug = plan.description.missing_function_cause});
  }
  if (!call.is_authorization_only && function->is_webhook != call.call->webhook_request.has_value()) {
    return std::unexpected(Error{
        .code = ErrorCode::method_not_found,
        .message = "Method not found: " + call.call->method,
        .debug = function->label + (function->is_webhook ? " is a webhook function: only the webhook route calls it"
                                                         : " is not a webhook function: its only input must be a "
                                                           "pgarachne.http_request")});
  }
  if (!function->missing_grants.empty()) {
    return std::unexpected(
        Error{.code = ErrorCode::forbidden,
              .message = "Permission denied",
              .sqlstate = "42501",
              .debug = std::format("Role {} may not call {}: it needs USAGE on the schema, and EXECUTE by name, not "
                                   "through PUBLIC. To allow it, run: {}",
                                   call.get_identity().role, function->label, function->missing_grants)});
  }
  if (call.is_authorization_only) return {};
  if (!call.call->uploads.empty() && function->upload_types.empty()) {
    return std::unexpected(Error{ErrorCode::invalid_params, "Invalid params: " + function->label + " takes no file"});
  }
  if (call.call->must_be_read_only && !function->is_read_only) {
    return std::unexpected(
        Error{ErrorCode::invalid_request,
              function->label + " is VOLATILE, and this route calls only STABLE or IMMUTABLE functions", 405});
  }
  const ResultForm result_form = get_result_form(*call.call);
  if (result_form == ResultForm::rows && function->result_type != catalog::ResultType::set) {
    return std::unexpected(
        Error{ErrorCode::invalid_request, function->label + " has no CSV form: it must return SETOF or TABLE"});
  }
  if (result_form == ResultForm::files && !function->file_columns) {
    return std::unexpected(
        Error{ErrorCode::invalid_request,
              function->label + " is not a file function: it must return rows of (path text, content bytea)"});
  }
  std::string_view params = call.call->params;
  Result<std::string> converted_params;
  if (function->signature) {
    if (call.call->has_text_params) {
      converted_params = convert_params(*function->signature, params, options.max_request_bytes);
      if (!converted_params) return std::unexpected(std::move(converted_params.error()));
      params = *converted_params;
    }
    if (Status bound = bind_typed_call(call, json::View::from_trusted(params), options); !bound) return bound;
  }
  if (!plan.input_schema) return {};
  if (*plan.input_schema) {
    return function->signature
               ? (*plan.input_schema)
                     ->check(normalize_params(*function->signature, json::View::from_trusted(params)), true)
               : (*plan.input_schema)->check(params);
  }
  return std::unexpected(
      Error{.code = ErrorCode::internal,
            .message = "Function call failed",
            .debug = "The INPUT block in the function's comment is broken: " + plan.input_schema->error().message});
}

std::optional<std::size_t> find_duplicate_key(std::span<const PlannedCall> calls) {
  if (calls.size() < 2) return std::nullopt;
  std::set<std::string_view> keys;
  for (std::size_t index = 0; index < calls.size(); ++index) {
    const PlannedCall& call = calls[index];
    if (call.uses_idempotency_key() && !keys.emplace(*call.call->idempotency_key).second) return index;
  }
  return std::nullopt;
}

}  // namespace spindle::call
