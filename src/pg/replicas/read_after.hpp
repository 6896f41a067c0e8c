#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/time.hpp"
#include "pg/wal_position.hpp"

/// The values of X-Read-After: a time in microseconds, then a timeline and an LSN, in hexadecimal of fixed width.
/// Of two values, the greater string covers both writes. `pgarachne.get_read_after` makes those with a position.
namespace spindle::pg {

/// A value without a position, for a write that has committed or will have ended by `ends_at`.
std::string make_timed_read_after(WallTime ends_at);

/// Whether every usable replica has a write that had committed at `committed_at`, by the clock of any gateway.
bool is_replicated(WallTime committed_at, WallTime now);

/// The position that a replica must have replayed, which is zero if `value` is empty or has expired. Nullopt means
/// that only the primary will do, and is also the result for a malformed `value`.
std::optional<WalPosition> parse_read_after(std::string_view value, WallTime now);

}  // namespace spindle::pg
