#include "jsonschema/decimal.hpp"

#include <algorithm>
#include <iterator>

#include "base/text.hpp"

namespace spindle::jsonschema {
namespace {

/// Saturates at a magnitude far beyond the range of jsonb.
std::int64_t parse_exponent(std::string_view text) {
  constexpr std::int64_t max_exponent = 1'000'000'000'000;
  std::int64_t value = 0;
  for (const char character : text) {
    if (text::is_digit(character)) value = std::min((value * 10) + (character - '0'), max_exponent);
  }
  return text.contains('-') ? -value : value;
}

}  // namespace

Decimal::Decimal(std::string_view number) {
  const std::string_view mantissa = number.substr(0, number.find_first_of("eE"));
  std::ranges::copy_if(mantissa, std::back_inserter(digits_), text::is_digit);
  digits_.erase(0, digits_.find_first_not_of('0'));
  if (digits_.empty()) return;

  sign_ = number.starts_with('-') ? -1 : 1;
  exponent_ = parse_exponent(number.substr(mantissa.size()));
  if (const std::size_t point = mantissa.find('.'); point != std::string_view::npos) {
    exponent_ -= std::ssize(mantissa.substr(point + 1));
  }
  for (; digits_.back() == '0'; digits_.pop_back()) ++exponent_;
}

bool Decimal::is_multiple_of(const Decimal& divisor) const {
  if (sign_ == 0) return true;
  if (exponent_ < divisor.exponent_) return false;
  const std::uint64_t modulus = std::stoull(divisor.digits_);
  std::uint64_t remainder = 0;
  for (const char digit : digits_) remainder = ((remainder * 10) + (digit - '0')) % modulus;
  // A 64-bit modulus has fewer than 64 factors of two or five, so further zeros change nothing.
  for (auto zeros = std::min<std::int64_t>(exponent_ - divisor.exponent_, 64); zeros > 0; --zeros) {
    remainder = remainder * 10 % modulus;
  }
  return remainder == 0;
}

std::string Decimal::to_canonical_string() const {
  return (sign_ < 0 ? "-" : "+") + digits_ + "e" + std::to_string(exponent_);
}

std::strong_ordering Decimal::operator<=>(const Decimal& other) const {
  if (sign_ != other.sign_) return sign_ <=> other.sign_;
  auto magnitude = std::ssize(digits_) + exponent_ <=> std::ssize(other.digits_) + other.exponent_;
  if (std::is_eq(magnitude)) magnitude = digits_ <=> other.digits_;
  return sign_ < 0 ? 0 <=> magnitude : magnitude;
}

}  // namespace spindle::jsonschema
