#include "catalog/value_encoder.hpp"

#include <algorithm>
#include <cstdlib>
#include <format>

#include "catalog/lossy_input.hpp"
#include "catalog/number_text.hpp"
#include "pg/quote.hpp"

namespace spindle::catalog {
namespace {

using json::Kind;
using json::View;

/// PostgreSQL's MAXDIM.
constexpr std::size_t max_array_dimensions = 6;

std::unexpected<EncodingError> reject_value(const ArgumentType& type, std::string_view cause) {
  return std::unexpected(EncodingError{.type = &type, .cause = std::string(cause)});
}

std::unexpected<EncodingError> reject_size() { return std::unexpected(EncodingError{}); }

std::unexpected<EncodingError> prefix_path(EncodingError error, std::string_view segment) {
  error.path.insert(0, segment);
  return std::unexpected(std::move(error));
}

bool is_integer_kind(TypeKind kind) { return kind == TypeKind::integer || kind == TypeKind::oid; }

bool is_number_kind(TypeKind kind) {
  return is_integer_kind(kind) || kind == TypeKind::numeric || kind == TypeKind::floating_point;
}

/// Whether a JSON array inside an array of `type` is another dimension, as opposed to an element.
bool is_subarray(const ArgumentType& type, View value) {
  const TypeKind element_kind = type.children.front().kind;
  return value.is(Kind::array) && element_kind != TypeKind::json && element_kind != TypeKind::array;
}

/// Returns the sum of the exponents of the numbers in the text form of a range.
std::size_t count_exponent_zeros(std::string_view text) {
  std::size_t zero_count = 0;
  while (!text.empty()) {
    const std::string_view token = text.substr(0, text.find_first_not_of("0123456789+-.eE"));
    if (const auto number = NumberText::parse(token))
      zero_count += static_cast<std::size_t>(std::abs(number->exponent));
    text.remove_prefix(std::min(token.size() + 1, text.size()));
  }
  return zero_count;
}

}  // namespace

ValueEncoder::Encoded ValueEncoder::encode(const ArgumentType& type, View value) {
  Encoded encoded = encode_value(type, value);
  if (encoded && *encoded && !reserve_bytes((*encoded)->size())) return reject_size();
  return encoded;
}

bool ValueEncoder::reserve_bytes(std::size_t byte_count) {
  if (byte_count > remaining_bytes_) return false;
  remaining_bytes_ -= byte_count;
  return true;
}

ValueEncoder::Encoded ValueEncoder::encode_value(const ArgumentType& type, View value) {
  if (!value || value.is(Kind::null)) return std::optional<std::string>();
  if (is_number_kind(type.kind)) return encode_number(type, value);
  switch (type.kind) {
    case TypeKind::json: return std::string(value.get_raw());
    case TypeKind::array: return encode_array(type, value);
    case TypeKind::composite: return encode_composite(type, value);
    case TypeKind::boolean: {
      std::string text = value.as_string().value_or(std::string(value.get_raw()));
      if (text != "true" && text != "false") return reject_value(type, "the value is not a boolean");
      return text;
    }
    default: return encode_string(type, value);
  }
}

ValueEncoder::Encoded ValueEncoder::encode_number(const ArgumentType& type, View value) {
  std::string text = value.is(Kind::number) ? std::string(value.get_raw()) : value.as_string().value_or("");
  if (!is_integer_kind(type.kind) && (text == "NaN" || text == "Infinity" || text == "-Infinity")) return text;
  const auto number = NumberText::parse(text);
  if (!number) return reject_value(type, "the value is not a number");
  if (is_integer_kind(type.kind)) {
    auto integer = number->to_integer();
    if (!integer)
      return reject_value(type, number->exponent < 0 ? "the value has a fraction" : "the value is out of range");
    if (const auto loss = find_input_loss(type, *integer); !loss.empty()) return reject_value(type, loss);
    return integer;
  }
  if (const auto loss = find_input_loss(type, text); !loss.empty()) return reject_value(type, loss);
  if (type.kind == TypeKind::numeric && !reserve_bytes(static_cast<std::size_t>(std::abs(number->exponent)))) {
    return reject_size();
  }
  return text;
}

ValueEncoder::Encoded ValueEncoder::encode_string(const ArgumentType& type, View value) {
  if (!value.is(Kind::string)) return reject_value(type, "the value is not a string");
  auto text = value.as_string();
  if (!text || text->contains('\0')) return reject_value(type, "the value contains \\u0000 or a lone surrogate");
  if (!type.labels.empty() && !type.labels.contains(*text))
    return reject_value(type, "the value is not one of " + type.label_summary);
  if (const auto loss = find_input_loss(type, *text); !loss.empty()) return reject_value(type, loss);
  const bool is_numeric_range = type.kind == TypeKind::range && type.children.front().kind == TypeKind::numeric;
  if (is_numeric_range && !reserve_bytes(count_exponent_zeros(*text))) return reject_size();
  return text;
}

ValueEncoder::Appended ValueEncoder::append_quoted(std::string& out, const ArgumentType& type, View value,
                                                   std::string_view null_text) {
  const Encoded encoded = encode_value(type, value);
  if (!encoded) return std::unexpected(encoded.error());
  if (*encoded) {
    out += '"';
    for (const char character : **encoded) {
      if (character == '"' || character == '\\') out += '\\';
      out += character;
    }
    out += '"';
  } else {
    out += null_text;
  }
  // Each level of nesting can double the escapes.
  if (out.size() > remaining_bytes_) return reject_size();
  return {};
}

ValueEncoder::Encoded ValueEncoder::encode_array(const ArgumentType& type, View value) {
  if (!value.is(Kind::array)) return reject_value(type, "the value is not an array");
  // The first element of each dimension decides the shape.
  std::vector<std::size_t> lengths;
  for (View dimension = value; lengths.empty() || is_subarray(type, dimension);) {
    const std::vector<View> elements = dimension.get_elements();
    if (elements.empty() && lengths.empty()) return "{}";
    if (elements.empty()) return reject_value(type, "an inner array is empty");
    if (lengths.size() == max_array_dimensions) return reject_value(type, "the array has more than 6 dimensions");
    lengths.push_back(elements.size());
    dimension = elements.front();
  }
  std::string out;
  if (auto appended = append_dimension(out, type, value, lengths); !appended) return std::unexpected(appended.error());
  return out;
}

ValueEncoder::Appended ValueEncoder::append_dimension(std::string& out, const ArgumentType& type, View value,
                                                      std::span<const std::size_t> lengths) {
  const std::vector<View> elements = value.get_elements();
  if (elements.size() != lengths.front()) return reject_value(type, "the inner arrays differ in length");
  out += '{';
  for (std::size_t index = 0; index < elements.size(); ++index) {
    if (index > 0) out += type.separator;
    const Appended appended = lengths.size() > 1 ? append_dimension(out, type, elements[index], lengths.subspan(1))
                                                 : append_quoted(out, type.children.front(), elements[index], "NULL");
    if (!appended) return prefix_path(appended.error(), std::format("[{}]", index));
  }
  out += '}';
  return {};
}

ValueEncoder::Encoded ValueEncoder::encode_composite(const ArgumentType& type, View value) {
  if (!value.is(Kind::object)) return reject_value(type, "the value is not an object");
  std::vector<View> field_values(type.children.size());
  for (const auto& [name, member] : value.get_members()) {
    const auto field = std::ranges::find(type.children, name, &ArgumentType::field_name);
    if (field == type.children.end()) return reject_value(type, "it has no field " + quote_caller_name(name));
    View& field_value = field_values[static_cast<std::size_t>(field - type.children.begin())];
    if (field_value) return reject_value(type, std::format("field {} is given twice", quote_caller_name(name)));
    field_value = member;
  }
  std::string out = "(";
  for (std::size_t index = 0; index < field_values.size(); ++index) {
    if (index > 0) out += ',';
    const ArgumentType& field = type.children[index];
    if (auto appended = append_quoted(out, field, field_values[index], ""); !appended) {
      return prefix_path(appended.error(), "." + field.field_name);
    }
  }
  out += ')';
  return out;
}

void write_normalized_value(json::Writer& out, const ArgumentType& type, View value) {
  if (type.kind == TypeKind::array && value.is(Kind::array)) {
    out.begin_array();
    for (const View element : value.get_elements()) {
      write_normalized_value(out, is_subarray(type, element) ? type : type.children.front(), element);
    }
    out.end_array();
  } else if (type.kind == TypeKind::composite && value.is(Kind::object)) {
    out.begin_object();
    for (const auto& [name, member] : value.get_members()) {
      write_normalized_value(out.key(name), *std::ranges::find(type.children, name, &ArgumentType::field_name), member);
    }
    out.end_object();
  } else if (type.kind == TypeKind::boolean && value.is(Kind::string)) {
    out.boolean(value.as_string() == "true");
  } else {
    const auto number = is_number_kind(type.kind) ? NumberText::parse(value.as_string().value_or("")) : std::nullopt;
    out.raw(number ? number->to_json() : std::string(value.get_raw()));
  }
}

std::string quote_caller_name(std::string_view name) {
  return name.size() <= pg::max_name_bytes ? json::quote(name)
                                           : json::quote(name.substr(0, pg::max_name_bytes)) + "...";
}

}  // namespace spindle::catalog
