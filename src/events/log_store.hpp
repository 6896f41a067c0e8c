#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "async/task.hpp"
#include "base/result.hpp"
#include "base/time.hpp"
#include "events/batch.hpp"
#include "events/event_id_codec.hpp"
#include "pg/pool/pool.hpp"

namespace spindle::events {

/// The channel of the change records of live queries. A stream's channel name is never empty.
inline constexpr std::string_view change_channel;

struct PageRequest {
  LogCursor after;
  LogCursor until;
  /// A JSON array of names, or `null` for every channel.
  std::string_view channels_json = "null";
  /// If set, a page that would start with an older event is a gap.
  std::optional<Duration> max_age;
  /// Set for one reader's query, which takes turns with calls. Otherwise the reserved connection may be used.
  std::optional<std::size_t> caller_key;
};

struct LogPage {
  std::vector<EventRun> runs;
  std::size_t event_count = 0;
  /// Where the next page starts.
  LogCursor end;
};

/// The queries of one database's event log: see sql/schema/62_event_log.sql. Each is one round trip on a pooled
/// connection and keeps no session state, so it works behind a transaction pooler. Thread-safe.
class LogStore {
 public:
  LogStore(pg::Pool& pool, const std::string& database, Duration query_timeout)
      : pool_(pool), user_pool_(pool.service(database)), query_timeout_(query_timeout) {}

  /// Returns the secret for `LogIdCodec`.
  [[nodiscard]] async::Task<Result<std::string>> open() const;
  /// Gives every committed event a position, and returns a page that ends at the last position. The page has either
  /// every event after `after`, or none. `expects_events` is a hint that makes the query cheaper if it is right.
  [[nodiscard]] async::Task<Result<LogPage>> advance(LogCursor after, bool expects_events, LogIdCodec& id_codec) const;
  /// Returns nullopt for a gap.
  [[nodiscard]] async::Task<Result<std::optional<LogPage>>> read_page(PageRequest request, LogIdCodec& id_codec) const;
  /// Returns the time until it has work again, or nullopt if the log has no events or the server is a standby.
  [[nodiscard]] async::Task<Result<std::optional<Duration>>> expire_events(Duration retention) const;

 private:
  [[nodiscard]] async::Task<Result<pg::Rows>> run_query(std::string sql, pg::Params params = {},
                                                        std::optional<std::size_t> caller_key = {}) const;

  pg::Pool& pool_;
  pg::UserPoolPtr user_pool_;
  Duration query_timeout_;
};

}  // namespace spindle::events
