#include "catalog/lossy_input.hpp"

#include <algorithm>
#include <charconv>
#include <utility>

#include "base/characters.hpp"
#include "base/text.hpp"
#include "catalog/interval_fields.hpp"
#include "catalog/number_text.hpp"
#include "pg/quote.hpp"

namespace spindle::catalog {
namespace {

constexpr std::string_view digit_characters = "0123456789";
constexpr std::size_t not_found = std::string_view::npos;
/// The modifiers of numeric and the character types include this header size.
constexpr std::int64_t modifier_offset = 4;
constexpr std::int64_t max_second_precision = 6;

constexpr std::string_view too_precise = "the value would be rounded";
constexpr std::string_view too_long = "the value is too long";

std::string_view skip_characters(std::string_view text, std::string_view characters) {
  return text.substr(std::min(text.find_first_not_of(characters), text.size()));
}

/// Counts the digits at the start of `text`, without their trailing zeros.
std::int64_t count_fraction_digits(std::string_view text) {
  const std::size_t last_nonzero = text.substr(0, text.find_first_not_of(digit_characters)).find_last_not_of('0');
  return last_nonzero == not_found ? 0 : static_cast<std::int64_t>(last_nonzero + 1);
}

/// Whether `text` starts with the `hhmmss` of ISO 8601's basic format.
bool is_basic_time(std::string_view text) {
  return text.substr(0, text.find_first_not_of(digit_characters)).size() == 6;
}

bool exceeds_numeric_scale(std::int64_t modifier, std::string_view text) {
  if (modifier < modifier_offset) return false;
  // The scale is the low 11 bits, in two's complement.
  const std::int64_t scale = (((modifier - modifier_offset) & 0x7FF) ^ 0x400) - 0x400;
  const auto number = NumberText::parse(text);
  return number && !number->digits.empty() && -number->exponent > scale;
}

/// PostgreSQL skips a group separator wherever it is, so that it would read 1,5 as 15.
bool has_misplaced_separator(char decimal_point, std::string_view text) {
  const std::size_t separator = text.rfind(decimal_point == ',' ? '.' : ',');
  if (separator == not_found) return false;
  const std::string_view group = text.substr(separator + 1);
  const std::size_t digit_count = group.size() - skip_characters(group, digit_characters).size();
  // Without digits after it, a period belongs to a currency symbol, such as "kr.".
  return digit_count > 0 && (digit_count < 3 || text.find(decimal_point) < separator);
}

std::string_view find_money_loss(const ArgumentType& type, std::string_view text) {
  if (text.find_first_of(digit_characters) == not_found) return "the value has no digits";
  if (has_misplaced_separator(type.separator, text)) return "a group separator is misplaced, and would be ignored";
  const std::size_t point = text.find(type.separator);
  return point != not_found && count_fraction_digits(text.substr(point + 1)) > type.modifier ? too_precise : "";
}

/// The input functions of these types wrap a negative number, and before PostgreSQL 16 some accept any text.
template <class Unsigned>
std::string_view find_unsigned_loss(std::string_view text) {
  Unsigned value = 0;
  const char* const last = std::to_address(text.end());
  const auto [end, error] = std::from_chars(std::to_address(text.begin()), last, value);
  return error == std::errc{} && end == last ? "" : "the value is not an unsigned integer in the type's range";
}

/// Tests the seconds of `10:30:15.5` and `103015.5` or, in an interval, of `1.5 seconds` and `PT1.5S`.
bool exceeds_second_precision(const ArgumentType& type, std::string_view text) {
  const bool is_interval = type.kind == TypeKind::interval;
  // An interval's precision is the low 16 bits of its modifier, all set if it has none.
  const std::int64_t precision = std::min(type.modifier & 0xFFFF, max_second_precision);
  for (std::size_t point = text.find('.'); point != not_found; point = text.find('.', point + 1)) {
    const std::string_view fraction = text.substr(point + 1);
    if (count_fraction_digits(fraction) <= precision) continue;
    const std::size_t prefix_end = text.substr(0, point).find_last_not_of(digit_characters);
    if (prefix_end != not_found && std::string_view(is_interval ? ":" : ":Tt").contains(text[prefix_end])) return true;
    const std::size_t prefix_start = prefix_end == not_found ? 0 : prefix_end + 1;
    if (!is_interval && is_basic_time(text.substr(prefix_start))) return true;
    const std::string_view unit = skip_characters(skip_characters(fraction, digit_characters), " ");
    if (is_interval && (unit.starts_with('s') || unit.starts_with('S'))) return true;
  }
  return false;
}

/// Returns an index inside the time of day: its first colon, or the first digit of `T1030` or ` 103015`.
std::size_t find_time_of_day(std::string_view text) {
  for (std::size_t index = 1; index + 1 < text.size(); ++index) {
    if (text[index] == ':') return index;
    if (text[index] == ' ' && is_basic_time(text.substr(index + 1))) return index + 1;
    const bool is_designator = text[index] == 'T' || text[index] == 't';
    if (is_designator && text::is_digit(text[index - 1]) && text::is_digit(text[index + 1])) return index + 1;
  }
  return not_found;
}

/// After the time of day, everything but a year, an era, AM and PM is a time zone.
bool has_time_zone(const ArgumentType& type, std::string_view text) {
  // An offset can also follow a date. A leading sign is that of infinity.
  if (text.find('+', 1) != not_found || text.contains(" -")) return true;
  std::size_t time_index = find_time_of_day(text);
  if (type.kind == TypeKind::time && is_basic_time(text)) time_index = 0;
  if (time_index == not_found) return false;
  const std::string suffix = text::to_lower(skip_characters(text.substr(time_index), "0123456789:."));
  return std::ranges::any_of(text::split(suffix, ' '), [](std::string_view word) {
    return !std::ranges::all_of(word, text::is_digit) && word != "am" && word != "pm" && word != "bc" && word != "ad";
  });
}

bool has_date(std::string_view text) {
  const std::size_t colon = text.find(':');
  return colon != not_found && !std::ranges::all_of(skip_characters(text.substr(0, colon), " Tt"), text::is_digit);
}

std::string_view find_time_loss(const ArgumentType& type, std::string_view text) {
  const bool is_local = type.kind == TypeKind::time || type.kind == TypeKind::timestamp;
  const bool is_time_only = type.kind == TypeKind::time || type.kind == TypeKind::time_with_zone;
  if (is_local && has_time_zone(type, text)) return "the time zone would be ignored";
  if (is_time_only && has_date(text)) return "the date would be ignored";
  if (type.kind == TypeKind::interval && exceeds_interval_fields(type.modifier, text)) {
    return "a fraction, or a unit below the type's last field, would be dropped";
  }
  return exceeds_second_precision(type, text) ? "the seconds would be rounded" : "";
}

/// Tests each bound of a range or multirange.
std::string_view find_range_loss(const ArgumentType& subtype, std::string_view text) {
  while (!text.empty()) {
    const std::string_view bound = text.substr(0, text.find_first_of("[](){},\""));
    if (const auto loss = find_input_loss(subtype, text::trim(bound)); !loss.empty()) return loss;
    text.remove_prefix(std::min(bound.size() + 1, text.size()));
  }
  return {};
}

}  // namespace

std::string_view find_input_loss(const ArgumentType& type, std::string_view text) {
  switch (type.kind) {
    case TypeKind::numeric: return exceeds_numeric_scale(type.modifier, text) ? too_precise : "";
    case TypeKind::money: return find_money_loss(type, text);
    case TypeKind::oid:
    case TypeKind::xid: return find_unsigned_loss<std::uint32_t>(text);
    case TypeKind::xid8: return find_unsigned_loss<std::uint64_t>(text);
    case TypeKind::bounded_text: {
      // PostgreSQL rejects excess characters itself, unless they are spaces.
      const bool is_bounded = type.modifier >= modifier_offset;
      return is_bounded && std::cmp_greater(text::count_characters(text), type.modifier - modifier_offset) ? too_long
                                                                                                           : "";
    }
    case TypeKind::name: return text.size() > pg::max_name_bytes ? too_long : "";
    // The text form of a non-ASCII byte is an octal escape, such as \351.
    case TypeKind::single_byte: return text.size() > 1 && !(text.size() == 4 && text.front() == '\\') ? too_long : "";
    case TypeKind::date: return find_time_of_day(text) != not_found ? "the time of day would be ignored" : "";
    case TypeKind::time:
    case TypeKind::time_with_zone:
    case TypeKind::timestamp:
    case TypeKind::timestamp_with_zone:
    case TypeKind::interval: return find_time_loss(type, text);
    case TypeKind::range: return find_range_loss(type.children.front(), text);
    default: return {};
  }
}

}  // namespace spindle::catalog
