#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/result.hpp"
#include "catalog/argument_type.hpp"
#include "json/view.hpp"

namespace spindle::catalog {

struct Argument {
  std::string name;
  /// False if the function declares no name, so that `name` is like `arg1` and unknown to PostgreSQL.
  bool is_named = true;
  std::uint32_t type_oid = 0;
  ArgumentType type;
  /// An SQL expression of exactly the argument's type.
  std::optional<std::string> default_sql;
};

/// The input arguments of a typed function.
struct Signature {
  /// `description` is the result of `pgarachne.describe_signature`. For `enum_labels`, see ArgumentType::parse.
  static Signature parse(json::View description, json::View enum_labels);

  /// Returns a list such as `(title text, [due date])`, with the optional arguments in brackets.
  [[nodiscard]] std::string format_arguments() const;

  std::vector<Argument> arguments;
  bool is_variadic = false;
  /// The JSON text of a result that stands for "no row", and is sent as null.
  std::optional<std::string> null_row;
};

/// One character for each argument: '1' if the call gives it, '0' if it takes its default.
using ArgumentMask = std::string;

struct BoundArguments {
  ArgumentMask mask;
  /// The text form of each given argument, in the signature's order. Nullopt is SQL NULL.
  std::vector<std::optional<std::string>> values;
};

/// Whether `params` has the names or the number of values that `signature` takes. The values are not examined.
bool accepts_params(const Signature& signature, json::View params);

/// Fails with ErrorCode::invalid_params, or with ErrorCode::too_large if the values exceed `max_bytes`.
Result<BoundArguments> bind_arguments(const Signature& signature, json::View params, std::size_t max_bytes);

/// Returns `params`, which `bind_arguments` has accepted, as the object that an INPUT schema validates: by name, and
/// with the numbers and booleans that came as strings unquoted. Otherwise "-1" would pass a `minimum`.
std::string normalize_params(const Signature& signature, json::View params);

/// Returns the -32602 error for `argument`. `path` and `type` locate the invalid value inside it.
Error make_argument_error(const Argument& argument, std::string_view path, const ArgumentType& type,
                          std::string_view cause);

}  // namespace spindle::catalog
