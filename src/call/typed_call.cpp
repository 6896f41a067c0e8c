#include "call/typed_call.hpp"

#include <algorithm>
#include <array>
#include <format>
#include <ranges>

#include "call/call_errors.hpp"
#include "catalog/invocation.hpp"

namespace spindle::call {
namespace {

/// The text form of a value is longer than its JSON where it is nested, because each level escapes its quotes.
constexpr std::size_t max_argument_expansion = 4;

/// These can interrupt a conversion without being about its value. Input functions use almost every other class.
constexpr auto operational_sqlstates =
    std::to_array<std::string_view>({"08", "25", "40", "42501", "53", "55", "57", "58"});

const catalog::FunctionInfo& get_function(const PlanPtr& plan) { return *plan->description.function; }

bool is_granted(const PlanPtr& plan) { return get_function(plan).missing_grants.empty(); }

std::unexpected<Error> reject_overloads(std::string_view problem, std::span<const PlanPtr> candidates) {
  std::string message = std::format("Invalid params: {}: ", problem);
  for (const PlanPtr& candidate : candidates) {
    const catalog::FunctionInfo& function = get_function(candidate);
    if (candidate != candidates.front()) message += ", ";
    message += function.label + function.signature->format_arguments();
  }
  return std::unexpected(Error{ErrorCode::invalid_params, std::move(message)});
}

/// If the caller may call none of the overloads that take a file, selects one, so that the 403 can name its GRANT.
void select_forbidden_upload_overload(PlannedCall& call) {
  const auto takes_file = [](const PlanPtr& plan) { return !get_function(plan).upload_types.empty(); };
  if (takes_file(call.plan)) return;
  // The granted overloads come first.
  const auto overload = std::ranges::find_if(call.plan->other_overloads, takes_file);
  if (overload != call.plan->other_overloads.end() && !is_granted(*overload)) call.plan = PlanPtr(*overload);
}

/// Fails if an upload's argument has another type than when the upload began.
Result<std::vector<pg::BinaryParam>> bind_binary_params(const Call& call, const catalog::FunctionInfo& function,
                                                        const catalog::ArgumentMask& mask) {
  if (call.webhook_request) return std::vector<pg::BinaryParam>{{0, *call.webhook_request}};
  std::vector<pg::BinaryParam> params;
  const auto& arguments = function.signature->arguments;
  for (const UploadArgument& upload : call.uploads) {
    const auto argument = std::ranges::find(arguments, upload.name, &catalog::Argument::name);
    if (argument->type_oid != upload.type_oid) {
      return std::unexpected(make_argument_error(*argument, "", argument->type, "the value is a file"));
    }
    const auto index = std::ranges::count(mask | std::views::take(argument - arguments.begin()), '1');
    params.push_back({static_cast<std::size_t>(index), upload.binary_value});
  }
  return params;
}

}  // namespace

Status select_overload(PlannedCall& call) {
  if (call.plan->other_overloads.empty()) return {};
  if (call.is_authorization_only) {
    select_forbidden_upload_overload(call);
    return {};
  }
  const auto params = json::View::from_trusted(call.call->params);
  std::vector<PlanPtr> granted = {call.plan};
  granted.insert(granted.end(), call.plan->other_overloads.begin(), call.plan->other_overloads.end());
  std::erase_if(granted, [&](const PlanPtr& plan) {
    return get_function(plan).is_webhook != call.call->webhook_request.has_value();
  });
  if (!granted.empty()) call.plan = granted.front();
  std::vector<PlanPtr> matches = granted;
  std::erase_if(granted, std::not_fn(is_granted));
  std::erase_if(matches, [&](const PlanPtr& plan) { return !accepts_params(*get_function(plan).signature, params); });
  // An overload without a grant is selected only if no other matches, so that the 403 can name its GRANT.
  if (std::ranges::any_of(matches, is_granted)) {
    std::erase_if(matches, std::not_fn(is_granted));
    if (matches.size() > 1) return reject_overloads("the call is ambiguous between these overloads", matches);
  }
  if (matches.empty() && granted.size() > 1) return reject_overloads("no overload takes these arguments", granted);
  if (!matches.empty()) call.plan = matches.front();
  return {};
}

Status bind_typed_call(PlannedCall& call, json::View params, const CallOptions& options) {
  const CallPlan& plan = *call.plan;
  auto arguments =
      bind_arguments(*plan.description.function->signature, params, max_argument_expansion * options.max_request_bytes);
  if (!arguments) return std::unexpected(std::move(arguments.error()));
  auto binary_params = bind_binary_params(*call.call, *plan.description.function, arguments->mask);
  if (!binary_params) return std::unexpected(std::move(binary_params.error()));
  const StatementForm form{.result_form = get_result_form(*call.call), .is_keyed = call.uses_idempotency_key()};
  const auto make_statement = [&] { return make_typed_statement(plan, arguments->mask, form, options); };
  auto statement = plan.typed_statements.get_statement(
      arguments->mask + static_cast<char>(form.result_form) + (form.is_keyed ? 'k' : 'p'), std::cref(make_statement));
  call.typed_call = std::make_shared<TypedCall>(std::move(statement), std::move(*arguments), std::move(*binary_params));
  return {};
}

std::optional<Error> map_typed_call_error(const PipelineError& error, const PlannedCall& call) {
  if (!call.typed_call || error.stage < Stage::call) return std::nullopt;
  const std::string& code = error.diagnostic.sqlstate;
  const catalog::FunctionInfo& function = get_function(call.plan);
  const catalog::Argument* const argument =
      find_rejected_argument(*function.signature, call.typed_call->arguments.mask, error.diagnostic.context);
  const auto has_prefix = [&](std::string_view prefix) { return code.starts_with(prefix); };
  if (argument != nullptr && std::ranges::none_of(operational_sqlstates, has_prefix)) {
    return make_argument_error(*argument, "", argument->type,
                               has_prefix("23") ? "the value violates a constraint" : "the value is not valid");
  }
  if (has_prefix("22")) return Error{ErrorCode::internal, "Function call failed"};
  if (code == "42725" && is_statement_error(error)) {
    return make_overload_error(function.label + function.signature->format_arguments());
  }
  return std::nullopt;
}

}  // namespace spindle::call
