#pragma once

#include <expected>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "catalog/argument_type.hpp"
#include "json/view.hpp"
#include "json/writer.hpp"

namespace spindle::catalog {

struct EncodingError {
  /// The location below the argument, such as `[2].price`; empty for the argument itself.
  std::string path;
  /// The type at `path`. Null if the encoder's size limit is exceeded.
  const ArgumentType* type = nullptr;
  /// A clause such as "the value is too long". It never quotes the value.
  std::string cause;
};

/// Writes JSON values in the text form that PostgreSQL's input functions read. It rejects a value of the wrong JSON
/// type, an unknown enum label, and a value that the input function would silently change. PostgreSQL checks the rest.
class ValueEncoder {
 public:
  /// Nullopt is SQL NULL.
  using Encoded = std::expected<std::optional<std::string>, EncodingError>;

  /// `max_bytes` limits the total size of all values. A numeric counts with the zeros that its exponent stands for.
  explicit ValueEncoder(std::size_t max_bytes) : remaining_bytes_(max_bytes) {}

  Encoded encode(const ArgumentType& type, json::View value);

 private:
  using Appended = std::expected<void, EncodingError>;

  Encoded encode_value(const ArgumentType& type, json::View value);
  Encoded encode_number(const ArgumentType& type, json::View value);
  Encoded encode_string(const ArgumentType& type, json::View value);
  Encoded encode_array(const ArgumentType& type, json::View value);
  Encoded encode_composite(const ArgumentType& type, json::View value);
  /// `lengths` has the expected length of this dimension and of each one below it.
  Appended append_dimension(std::string& out, const ArgumentType& type, json::View value,
                            std::span<const std::size_t> lengths);
  Appended append_quoted(std::string& out, const ArgumentType& type, json::View value, std::string_view null_text);
  bool reserve_bytes(std::size_t byte_count);

  std::size_t remaining_bytes_;
};

/// Writes `value`, which ValueEncoder has accepted, with the numbers and booleans that came as strings unquoted.
void write_normalized_value(json::Writer& out, const ArgumentType& type, json::View value);

/// Quotes a name that the caller sent, shortened for an error message.
std::string quote_caller_name(std::string_view name);

}  // namespace spindle::catalog
