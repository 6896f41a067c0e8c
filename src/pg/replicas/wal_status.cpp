#include "pg/replicas/wal_status.hpp"

#include "base/text.hpp"
#include "pg/session_reset.hpp"

namespace spindle::pg {
namespace {

constexpr Duration wal_status_timeout = 1s;

}  // namespace

WalStatus parse_wal_status(const Rows& rows) {
  const auto get_integer = [&](int column) { return text::to_integer(rows.get_value(0, column)).value_or(0); };
  const auto timeline = static_cast<std::uint32_t>(get_integer(2));
  return {.is_standby = rows.get_value(0, 0) == "t",
          .system_id = get_integer(1),
          .commit_position = {timeline, static_cast<std::uint64_t>(get_integer(3))},
          .end_position = {timeline, static_cast<std::uint64_t>(get_integer(4))}};
}

async::Task<Result<WalStatus>> query_wal_status(Connection& connection, async::Cancellation* cancellation) {
  // Unnamed, because a function can replace a named statement.
  static const Statement statement{.sql = std::string(wal_status_sql)};
  send_pooler_reset(connection);
  connection.send(statement);
  const auto rows = co_await connection.finish_pipeline(Clock::now() + wal_status_timeout, cancellation);
  co_return rows.transform(parse_wal_status);
}

std::optional<std::string_view> find_replica_mismatch(const WalStatus& replica, const WalStatus& primary) {
  if (replica.system_id != primary.system_id) return "it belongs to another cluster than DB_HOST";
  if (!replica.is_standby) return "it is not a standby";
  if (replica.end_position.timeline == 0)
    return "it is not streaming, or the owner of pgarachne.get_wal_status lacks pg_read_all_stats";
  if (replica.end_position.timeline != primary.end_position.timeline) return "it is on another timeline than DB_HOST";
  return std::nullopt;
}

}  // namespace spindle::pg
