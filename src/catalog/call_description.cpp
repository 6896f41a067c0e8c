#include "catalog/call_description.hpp"

#include "base/text.hpp"

namespace spindle::catalog {
namespace {

Effects parse_effects(json::View names) {
  Effects effects;
  for (const json::View element : names.get_elements()) {
    const auto name = element.as_string();
    const bool is_unknown = name == "unknown";
    effects.may_write |= is_unknown || name == "write";
    effects.has_side_effects |= is_unknown || name == "side_effect";
    effects.has_dynamic_sql |= is_unknown;
    effects.may_create_links |= is_unknown || name == "link";
  }
  return effects;
}

ResultType parse_result_type(json::View function) {
  if (function["returns_set"].is_true()) return ResultType::set;
  const auto type = function["type"].as_string();
  if (type == "json") return ResultType::json;
  if (type == "jsonb") return ResultType::jsonb;
  if (function["returns_http_response"].is_true()) return ResultType::http_response;
  return type == "void" ? ResultType::none : ResultType::other;
}

std::optional<FileColumns> parse_file_columns(json::View columns) {
  if (!columns["path"] || columns["content"].as_string() != "bytea") return std::nullopt;
  return FileColumns{
      .media_type_column = columns["mime_type"] ? "mime_type" : (columns["media_type"] ? "media_type" : ""),
      .has_store_only = static_cast<bool>(columns["store_only"])};
}

std::vector<UploadType> parse_upload_types(json::View types) {
  const auto to_oid = [](std::int64_t value) { return static_cast<std::uint32_t>(value); };
  std::vector<UploadType> result;
  for (const json::View type : types.get_elements())
    result.push_back({to_oid(type["oid"].as_integer().value()), type["element"].as_integer().transform(to_oid)});
  return result;
}

FunctionInfo parse_function_info(json::View function) {
  const json::View signature = function["signature"];
  return {.label = function["label"].as_string().value(),
          .oid = function["oid"].as_integer().value(),
          .schema_oid = function["schema_oid"].as_integer().value(),
          .version = function["version"].as_integer().value(),
          .missing_grants = function["missing_grants"].as_string().value(),
          .grantee_oid = function["grantee"].as_integer(),
          .is_read_only = function["read_only"].is_true(),
          .effects = parse_effects(function["effects"]),
          .result_type = parse_result_type(function),
          .null_row_test = function["null_row_test"].as_string().value_or(""),
          .file_columns = parse_file_columns(function["columns"]),
          .input_block = function["input"].as_string(),
          .signature = signature.is(json::Kind::object)
                           ? std::optional(Signature::parse(signature, function["enum_labels"]))
                           : std::nullopt,
          .upload_types = parse_upload_types(function["upload_types"]),
          .is_webhook = function["is_webhook"].is_true()};
}

bool parse_boolean_setting(json::View setting) {
  const std::string value = text::to_lower(setting.as_string().value_or("off"));
  return value == "on" || value == "1" || value.starts_with('t') || value.starts_with('y');
}

IsolationLevel parse_isolation_level(std::string_view setting) {
  const std::string level = text::to_lower(setting);
  if (level == "serializable") return IsolationLevel::serializable;
  if (level == "repeatable read") return IsolationLevel::repeatable_read;
  // PostgreSQL treats READ UNCOMMITTED as READ COMMITTED.
  return level.empty() ? IsolationLevel::unspecified : IsolationLevel::read_committed;
}

TransactionSettings parse_transaction_settings(json::View role_settings, json::View function_settings) {
  const auto get_setting = [&](std::string_view name) {
    return (function_settings[name] ? function_settings : role_settings)[name].as_string().value_or("");
  };
  return {.statement_timeout = get_setting("statement_timeout"),
          .isolation_level = parse_isolation_level(get_setting("default_transaction_isolation")),
          .is_read_only = parse_boolean_setting(role_settings["default_transaction_read_only"]),
          .is_deferrable = parse_boolean_setting(role_settings["default_transaction_deferrable"])};
}

CallDescription parse_overload(json::View description, json::View function) {
  const json::View role = description["role"];
  const json::View rate_limits = description["rate_limits"];
  return {.function = function.is(json::Kind::object) ? std::optional(parse_function_info(function)) : std::nullopt,
          .role = {.settings = std::string(role["settings"].get_raw()),
                   .planning_privileges = role["planning_privileges"].as_string().value_or(""),
                   .privileged_roles = role["privileged_roles"].as_string().value_or("")},
          .transaction = parse_transaction_settings(role["settings"], function["settings"]),
          .hook_effects = parse_effects(description["hook_effects"]),
          .missing_function_cause = description["missing_function_cause"].as_string().value_or(""),
          .rate_limits = std::string(rate_limits.is(json::Kind::array) ? rate_limits.get_raw() : "")};
}

}  // namespace

CallDescription parse_call_description(json::View description) {
  const std::vector<json::View> overloads = description["overloads"].get_elements();
  CallDescription result = parse_overload(description, overloads.empty() ? json::View() : overloads.front());
  for (std::size_t index = 1; index < overloads.size(); ++index) {
    result.other_overloads.push_back(parse_overload(description, overloads[index]));
  }
  return result;
}

}  // namespace spindle::catalog
