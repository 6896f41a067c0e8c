#include "catalog/signature.hpp"

#include <algorithm>
#include <format>

#include "base/text.hpp"
#include "catalog/value_encoder.hpp"
#include "json/writer.hpp"

namespace spindle::catalog {
namespace {

/// The params, assigned to the arguments.
struct MatchedParams {
  /// Returns a view of Kind::missing if the argument is not given.
  [[nodiscard]] json::View get_value(std::size_t index) const {
    const bool is_gathered = !variadic_array.empty() && index + 1 == values.size();
    return is_gathered ? json::View::from_trusted(variadic_array) : values[index];
  }

  std::vector<json::View> values;
  /// The trailing positional values of a VARIADIC argument, as a JSON array.
  std::string variadic_array;
};

std::unexpected<Error> reject_params(const Signature& signature, std::string_view problem, std::string argument = {}) {
  Error error{ErrorCode::invalid_params,
              std::format("Invalid params: {}; the arguments are {}", problem, signature.format_arguments())};
  if (!argument.empty()) error.data.push_back({"argument", std::move(argument)});
  return std::unexpected(std::move(error));
}

Status match_by_name(const Signature& signature, json::View params, MatchedParams& matched) {
  for (const auto& [name, value] : params.get_members()) {
    const auto argument = std::ranges::find(signature.arguments, name, &Argument::name);
    if (argument == signature.arguments.end()) {
      return reject_params(signature, "unknown argument " + quote_caller_name(name), name.substr(0, 63));
    }
    json::View& assigned = matched.values[static_cast<std::size_t>(argument - signature.arguments.begin())];
    if (assigned) return reject_params(signature, std::format("argument {} is given twice", json::quote(name)), name);
    assigned = value;
  }
  return Status{};
}

Status match_by_position(const Signature& signature, json::View params, MatchedParams& matched) {
  const std::vector<json::View> values = params.get_elements();
  const std::size_t argument_count = signature.arguments.size();
  if (values.size() > argument_count && !signature.is_variadic) {
    return reject_params(signature, std::format("too many values ({})", values.size()));
  }
  std::copy_n(values.begin(), std::min(values.size(), argument_count), matched.values.begin());
  if (!signature.is_variadic || values.size() < argument_count) return Status{};

  const bool is_whole_array =
      values.size() == argument_count && (values.back().is(json::Kind::array) || values.back().is(json::Kind::null));
  if (is_whole_array) return Status{};
  json::Writer array;
  array.begin_array();
  for (std::size_t index = argument_count - 1; index < values.size(); ++index) array.raw(values[index].get_raw());
  matched.variadic_array = array.end_array().take();
  return Status{};
}

Result<MatchedParams> match_params(const Signature& signature, json::View params) {
  if (!params.is(json::Kind::object) && !params.is(json::Kind::array)) {
    return reject_params(signature, "params must be an object or an array");
  }
  MatchedParams matched{.values = std::vector<json::View>(signature.arguments.size())};
  Status status = params.is(json::Kind::object) ? match_by_name(signature, params, matched)
                                                : match_by_position(signature, params, matched);
  if (!status) return std::unexpected(std::move(status.error()));
  for (std::size_t index = 0; index < matched.values.size(); ++index) {
    const Argument& argument = signature.arguments[index];
    if (matched.values[index] || argument.default_sql) continue;
    return std::unexpected(make_argument_error(argument, "", argument.type, "the argument is missing"));
  }
  return matched;
}

}  // namespace

Signature Signature::parse(json::View description, json::View enum_labels) {
  Signature signature{.is_variadic = description["is_variadic"].is_true(),
                      .null_row = description["null_row"].as_string()};
  for (const json::View argument : description["arguments"].get_elements()) {
    signature.arguments.push_back(
        {.name = argument["name"].as_string().value_or(""),
         .is_named = argument["is_named"].is_true(),
         .type_oid = static_cast<std::uint32_t>(argument["type_oid"].as_integer().value_or(0)),
         .type = ArgumentType::parse(argument["type"], enum_labels),
         .default_sql = argument["default"].as_string()});
  }
  return signature;
}

std::string Signature::format_arguments() const {
  std::string list;
  for (const Argument& argument : arguments) {
    const bool is_optional = argument.default_sql.has_value();
    list += text::concat({list.empty() ? "" : ", ", is_optional ? "[" : "",
                          is_variadic && &argument == &arguments.back() ? "VARIADIC " : "", argument.name, " ",
                          argument.type.name, is_optional ? "]" : ""});
  }
  return text::concat({"(", list, ")"});
}

bool accepts_params(const Signature& signature, json::View params) {
  return match_params(signature, params).has_value();
}

Result<BoundArguments> bind_arguments(const Signature& signature, json::View params, std::size_t max_bytes) {
  auto matched = match_params(signature, params);
  if (!matched) return std::unexpected(std::move(matched.error()));
  BoundArguments bound{.mask = ArgumentMask(signature.arguments.size(), '0')};
  bound.values.reserve(signature.arguments.size());
  ValueEncoder encoder(max_bytes);
  for (std::size_t index = 0; index < signature.arguments.size(); ++index) {
    const json::View value = matched->get_value(index);
    if (!value) continue;
    const Argument& argument = signature.arguments[index];
    auto encoded = encoder.encode(argument.type, value);
    if (!encoded) {
      const EncodingError& error = encoded.error();
      return std::unexpected(
          error.type == nullptr
              ? make_limit_error("The text form of the arguments", "4 times MAX_REQUEST_BYTES", max_bytes)
              : make_argument_error(argument, error.path, *error.type, error.cause));
    }
    bound.mask[index] = '1';
    bound.values.push_back(std::move(*encoded));
  }
  return bound;
}

std::string normalize_params(const Signature& signature, json::View params) {
  const MatchedParams matched = match_params(signature, params).value();
  json::Writer out;
  out.begin_object();
  for (std::size_t index = 0; index < signature.arguments.size(); ++index) {
    const Argument& argument = signature.arguments[index];
    if (const json::View value = matched.get_value(index))
      write_normalized_value(out.key(argument.name), argument.type, value);
  }
  return out.end_object().take();
}

Error make_argument_error(const Argument& argument, std::string_view path, const ArgumentType& type,
                          std::string_view cause) {
  Error error{ErrorCode::invalid_params,
              std::format("Invalid params: {}{} expects {}: {}", argument.name, path, type.name, cause)};
  error.data = {{"argument", argument.name}, {"expected_type", argument.type.name}};
  return error;
}

}  // namespace spindle::catalog
