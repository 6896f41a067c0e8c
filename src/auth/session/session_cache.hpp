#pragma once

#include <deque>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "auth/identity.hpp"
#include "auth/role_status.hpp"
#include "base/lru_cache.hpp"

namespace spindle::auth {

struct Session {
  IdentityPtr identity;
  RoleBinding role_binding;
};

/// The sessions in use, and each database's position in its revocation log. Does no I/O. Thread-safe.
class SessionCache {
 public:
  /// The longest time for which a revoked session keeps working.
  static constexpr Duration ttl = 1s;
  static constexpr std::size_t max_sessions_per_database = 16384;

  struct Lookup {
    Session session;
    /// The session had not been revoked at this time.
    Instant confirmed_at;
    /// The caller must start a poll and a renewal in the background, so that steady traffic never waits for them.
    bool should_refresh = false;
  };

  /// The result of `pgarachne.poll_session_revocations`.
  struct Poll {
    Instant start_time;
    std::string next_cursor;
    /// Nullopt if any session may have been revoked.
    std::optional<std::vector<std::string>> revoked_ids;
  };

  explicit SessionCache(Duration idle_timeout);

  /// Queues the session for renewal after half of `max_renewal_age_`, and misses after all of it, so that the caller's
  /// query renews the session.
  std::optional<Lookup> find(std::string_view database, const std::string& session_id, Instant now);
  /// `read_at` is when the query that read or wrote the row started. Has no effect if the database is at
  /// `max_sessions_per_database`, if the claims are too large, or if since `read_at` the session has been rejected or a
  /// poll may have listed it.
  void put(const std::string& session_id, Session session, Instant read_at);
  void erase(std::string_view database, const std::string& session_id);

  /// Returns nullopt until the first `apply_poll`, which must precede `put`.
  std::optional<std::string> get_cursor(std::string_view database);
  /// The polls of one database must not overlap.
  void apply_poll(std::string_view database, Poll poll, Instant now);

  /// Removes up to `max_renewal_batch_size` distinct ids from the renewal queue. Skips a session that has not been used
  /// within `ttl`, because a renewal restarts the idle timeout. Its next use queues it again.
  std::vector<std::string> take_renewals(std::string_view database, Instant now);
  void record_renewals(std::string_view database, const std::vector<std::string>& session_ids, Instant start_time);

  /// Rejections are cached for `ttl`, so that replaying one does not cause a query per request.
  void record_rejection(const std::string& session_id, Instant now);
  bool was_rejected(std::string_view session_id, Instant now);

 private:
  static constexpr std::size_t max_rejections = 4096;
  /// Enough to renew a full cache in half a minute.
  static constexpr std::size_t max_renewal_batch_size = 512;

  struct SessionEntry {
    Session session;
    /// When the query that last read and renewed the row started.
    Instant renewed_at;
    Instant used_at;
    bool is_renewal_queued = false;
  };

  struct DatabaseEntry {
    std::unordered_map<std::string, SessionEntry> sessions;
    /// At most `max_sessions_per_database`.
    std::deque<std::string> renewal_queue;
    std::string cursor;
    /// When the last applied poll started.
    Instant polled_at;
    /// When a poll with a revocation was last applied.
    Instant invalidated_at;
    Instant next_refresh_at;
    Instant next_eviction_at;
  };

  /// Requires `mutex_`. Returns null unless `apply_poll` has been called for the database.
  DatabaseEntry* find_database(std::string_view database);
  /// Requires `mutex_`. Scans at most four times per `max_renewal_age_`.
  void evict_unrenewed_sessions(DatabaseEntry& database_entry, Instant now) const;

  Duration max_renewal_age_;
  std::mutex mutex_;
  std::map<std::string, DatabaseEntry, std::less<>> databases_;
  LruCache<Instant> rejections_{max_rejections};
};

}  // namespace spindle::auth
