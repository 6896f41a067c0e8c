#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace spindle::text {

std::string concat(std::initializer_list<std::string_view> parts);

/// Tests for whitespace as defined by JSON.
constexpr bool is_space(char character) {
  return character == ' ' || character == '\n' || character == '\r' || character == '\t';
}

/// These three functions accept ASCII only, whatever the locale.
constexpr bool is_digit(char character) { return character >= '0' && character <= '9'; }
constexpr bool is_letter(char character) {
  return (character >= 'a' && character <= 'z') || (character >= 'A' && character <= 'Z');
}
constexpr bool is_alphanumeric(char character) { return is_letter(character) || is_digit(character); }

constexpr bool is_ascii(char character) { return static_cast<unsigned char>(character) < 0x80; }

/// Replaces each occurrence of `from`, which must not be empty.
std::string replace_all(std::string_view text, std::string_view from, std::string_view to);

/// Removes leading and trailing whitespace.
std::string_view trim(std::string_view text);

/// Empty parts are kept.
std::vector<std::string_view> split(std::string_view text, char separator);

/// These two functions case-fold ASCII only, as HTTP and SQL do.
std::string to_lower(std::string_view text);
bool equal_ignoring_case(std::string_view a, std::string_view b);

/// Parses all of `text` as a decimal integer.
std::optional<std::int64_t> to_integer(std::string_view text);

bool is_utf8(std::string_view text);

/// Replaces each invalid byte with U+FFFD.
std::string replace_invalid_utf8(std::string_view text);

std::string_view strip_bom(std::string_view text);

}  // namespace spindle::text
