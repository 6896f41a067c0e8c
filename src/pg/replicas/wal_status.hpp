#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "async/cancellation.hpp"
#include "async/task.hpp"
#include "base/result.hpp"
#include "pg/connection.hpp"

namespace spindle::pg {

inline constexpr std::string_view wal_status_sql = "SELECT * FROM pgarachne.get_wal_status()";

/// The result of `pgarachne.get_wal_status`. On a standby, both positions are what it has replayed, and their
/// timeline is zero if it is unknown.
struct WalStatus {
  bool is_standby = false;
  std::int64_t system_id = 0;
  /// Covers the commits so far, except those of a session that has turned off synchronous_commit for itself.
  WalPosition commit_position;
  /// Covers every record.
  WalPosition end_position;
};

WalStatus parse_wal_status(const Rows& rows);

/// Fails if the server does not answer within a second.
async::Task<Result<WalStatus>> query_wal_status(Connection& connection, async::Cancellation* cancellation);

/// Why `replica` is not a standby of `primary`, as a clause whose subject is the replica.
std::optional<std::string_view> find_replica_mismatch(const WalStatus& replica, const WalStatus& primary);

}  // namespace spindle::pg
