#include "api/mcp/names.hpp"

#include <algorithm>
#include <format>
#include <optional>

#include "base/crypto.hpp"
#include "base/text.hpp"

namespace spindle::api::mcp {
namespace {

constexpr std::size_t max_name_size = 64;
constexpr std::size_t max_stem_size = 39;
constexpr std::size_t digest_size = 8;

bool is_lower(char character) { return character >= 'a' && character <= 'z'; }
bool is_word_character(char character) { return text::is_alphanumeric(character) || character == '_'; }

/// Converts `my_app` to `myApp`, so that the first underscore of a tool name always ends the schema. Returns nullopt if
/// the conversion would not be reversible.
std::optional<std::string> to_camel_case(std::string_view schema) {
  std::string camel_case;
  for (const std::string_view word : text::split(schema, '_')) {
    if (word.empty() || !is_lower(word.front())) return std::nullopt;
    if (!std::ranges::all_of(word, [](char character) { return is_lower(character) || text::is_digit(character); })) {
      return std::nullopt;
    }
    camel_case += camel_case.empty() ? word.front() : static_cast<char>(word.front() - 'a' + 'A');
    camel_case += word.substr(1);
  }
  return camel_case;
}

std::string make_name_stem(std::string_view name) {
  std::string stem;
  for (const char character : name) {
    if (text::is_alphanumeric(character)) {
      stem += character;
    } else if (!stem.empty() && stem.back() != '_') {
      stem += '_';
    }
  }
  if (stem.empty() || text::is_digit(stem.front())) stem.insert(0, "fn_");
  stem.resize(std::min(stem.size(), max_stem_size));
  if (stem.back() != '_') stem += '_';
  return stem;
}

}  // namespace

bool is_safe_name(std::string_view name) {
  return !name.empty() && name.size() <= max_name_size && text::is_letter(name.front()) &&
         std::ranges::all_of(name, [](char character) { return is_word_character(character) || character == '-'; });
}

std::string derive_name(std::string_view schema, std::string_view function) {
  if (const auto prefix = to_camel_case(schema); prefix && std::ranges::all_of(function, is_word_character)) {
    std::string simple_name = std::format("{}_{}", *prefix, function);
    if (simple_name.size() <= max_name_size && !simple_name.contains("__")) return simple_name;
  }
  const std::string qualified_name = text::concat({schema, std::string_view("\0", 1), function});
  return make_name_stem(qualified_name) + crypto::encode_hex(crypto::sha256(qualified_name)).substr(0, digest_size);
}

}  // namespace spindle::api::mcp
