#include "catalog/method_name.hpp"

#include <algorithm>
#include <format>
#include <optional>

#include "base/characters.hpp"
#include "base/text.hpp"
#include "pg/quote.hpp"

namespace spindle::catalog {
namespace {

constexpr std::size_t max_method_characters = 256;

/// PostgreSQL takes every character beyond ASCII as a letter.
bool is_name_character(char character) {
  return text::is_alphanumeric(character) || character == '_' || character == '$' || !text::is_ascii(character);
}

std::optional<std::string> take_quoted(std::string_view& rest) {
  std::string name;
  while (rest.starts_with('"')) {
    const std::size_t close = rest.find('"', 1);
    if (close == std::string_view::npos) return std::nullopt;
    name += rest.substr(1, close - 1);
    rest.remove_prefix(close + 1);
    if (rest.starts_with('"')) name += '"';
  }
  if (name.empty() || name.contains('\0')) return std::nullopt;
  return name;
}

std::optional<std::string> take_identifier(std::string_view& rest) {
  if (rest.starts_with('"')) return take_quoted(rest);
  const std::string_view word(rest.begin(), std::ranges::find_if_not(rest, is_name_character));
  if (word.empty() || text::is_digit(word.front()) || word.front() == '$') return std::nullopt;
  rest.remove_prefix(word.size());
  return text::to_lower(word);
}

}  // namespace

std::string MethodName::sql() const { return pg::quote_identifier(schema) + '.' + pg::quote_identifier(function); }

Result<MethodName> parse_method_name(std::string_view text) {
  if (text::count_characters(text) > max_method_characters) {
    return std::unexpected(Error{ErrorCode::invalid_request, "The method name is longer than 256 characters"});
  }
  std::string_view rest = text;
  auto schema = take_identifier(rest);
  if (schema && rest.empty()) {
    if (schema == "capabilities") return MethodName{"pgarachne", "capabilities"};
    return std::unexpected(
        Error{ErrorCode::method_not_found, std::format("Method not found: name its schema too, as in api.{}", text)});
  }
  if (schema && rest.starts_with('.')) {
    rest.remove_prefix(1);
    auto function = take_identifier(rest);
    if (function && rest.empty()) return MethodName{std::move(*schema), std::move(*function)};
  }
  return std::unexpected(
      Error{ErrorCode::invalid_request,
            "Invalid method name: write schema.function, with double quotes around a name that needs them in SQL"});
}

}  // namespace spindle::catalog
