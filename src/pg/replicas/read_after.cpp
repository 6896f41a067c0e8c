#include "pg/replicas/read_after.hpp"

#include <charconv>
#include <format>

namespace spindle::pg {
namespace {

constexpr std::size_t time_digits = 14;
constexpr std::size_t timeline_digits = 8;
constexpr std::size_t lsn_digits = 16;
/// The tolerated difference between the clocks of gateways and PostgreSQL.
constexpr Duration max_clock_skew = 2s;
/// After this long, every usable replica has a write, even one with an asynchronous commit.
constexpr Duration replication_time = 2s;

/// `digits` are at most 16 hexadecimal digits.
std::uint64_t parse_hex(std::string_view digits) {
  std::uint64_t value = 0;
  std::from_chars(std::to_address(digits.begin()), std::to_address(digits.end()), value, 16);
  return value;
}

std::uint64_t to_unix_microseconds(WallTime time) { return static_cast<std::uint64_t>(time.time_since_epoch() / 1us); }

}  // namespace

std::string make_timed_read_after(WallTime ends_at) {
  return std::format("{:0{}x}", to_unix_microseconds(ends_at + max_clock_skew), time_digits);
}

bool is_replicated(WallTime committed_at, WallTime now) {
  return committed_at < now - max_clock_skew - replication_time;
}

std::optional<WalPosition> parse_read_after(std::string_view value, WallTime now) {
  if (value.empty()) return WalPosition{};
  if (value.find_first_not_of("0123456789abcdef") != std::string_view::npos) return std::nullopt;
  if (value.size() == time_digits + timeline_digits + lsn_digits) {
    return WalPosition{static_cast<std::uint32_t>(parse_hex(value.substr(time_digits, timeline_digits))),
                       parse_hex(value.substr(time_digits + timeline_digits))};
  }
  if (value.size() == time_digits && parse_hex(value) < to_unix_microseconds(now - max_clock_skew - replication_time)) {
    return WalPosition{};
  }
  return std::nullopt;
}

}  // namespace spindle::pg
