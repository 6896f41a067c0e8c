#include "cli/typescript/type_names.hpp"

#include <algorithm>
#include <cctype>
#include <ranges>
#include <vector>

#include "base/crypto.hpp"
#include "base/text.hpp"

namespace spindle::cli::typescript {
namespace {

/// Returns the runs of ASCII letters and digits.
std::vector<std::string> split_words(std::string_view text) {
  std::vector<std::string> words;
  bool is_in_word = false;
  for (const char character : text) {
    if (text::is_alphanumeric(character) && !is_in_word) words.emplace_back();
    is_in_word = text::is_alphanumeric(character);
    if (is_in_word) words.back() += character;
  }
  return words;
}

std::string make_pascal_case_name(const NamedType& type) {
  std::string name;
  for (std::string& word : split_words(type.sql_name)) {
    word.front() = static_cast<char>(std::toupper(word.front()));
    name += word;
  }
  if (name.empty() || text::is_digit(name.front())) name.insert(0, "Type");
  return type.is_input ? name + "Input" : name;
}

/// SchemaConverter numbers its aliases Shape1, Shape2 and so on.
bool is_numbered_alias(std::string_view name) {
  constexpr std::string_view prefix = "Shape";
  return name.starts_with(prefix) && std::ranges::all_of(name.substr(prefix.size()), text::is_digit);
}

}  // namespace

std::optional<NamedType> get_named_type(json::View schema, bool is_params) {
  // An INPUT block can add `enum` or `properties` to a built-in type, whose name has no schema.
  std::string sql_name = schema["x-pg-type"].as_string().value_or("");
  if (!sql_name.contains('.')) return std::nullopt;
  const bool is_composite = static_cast<bool>(schema["properties"]);
  if (!is_composite && !schema["enum"]) return std::nullopt;
  return NamedType{.sql_name = std::move(sql_name), .is_input = is_composite && is_params};
}

void collect_named_types(json::View schema, bool is_params, std::set<NamedType>& types) {
  if (!schema.is(json::Kind::object)) return;
  if (auto type = get_named_type(schema, is_params)) types.insert(std::move(*type));
  collect_named_types(schema["items"], is_params, types);
  for (const std::string_view keyword : {"properties", "$defs"}) {
    for (const json::Member& member : schema[keyword].get_members())
      collect_named_types(member.value, is_params, types);
  }
}

TypeNames assign_type_names(const std::set<NamedType>& types, std::string_view runtime) {
  std::map<std::string, std::size_t> use_counts = {{"Array", 1}, {"ReadonlyArray", 1}};
  for (const std::string& word : split_words(runtime)) use_counts[word] = 1;
  for (const NamedType& type : types) ++use_counts[make_pascal_case_name(type)];

  TypeNames names;
  for (const NamedType& type : types) {
    std::string name = make_pascal_case_name(type);
    if (use_counts[name] > 1 || is_numbered_alias(name) || !std::ranges::all_of(type.sql_name, text::is_ascii)) {
      name += "_" + crypto::encode_hex(crypto::sha256(type.sql_name)).substr(0, 12);
    }
    names.emplace(type, std::move(name));
  }
  return names;
}

}  // namespace spindle::cli::typescript
