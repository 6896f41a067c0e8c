#include "auth/session/session_cache.hpp"

#include <algorithm>
#include <utility>

#include "auth/identity_cache.hpp"

namespace spindle::auth {
namespace {

/// Leaves the rest of the TTL for the query.
constexpr Duration session_poll_interval = SessionCache::ttl / 2;

}  // namespace

SessionCache::SessionCache(Duration idle_timeout)
    : max_renewal_age_(std::clamp<Duration>(idle_timeout / 10, ttl, 1min)) {}

SessionCache::DatabaseEntry* SessionCache::find_database(std::string_view database) {
  const auto found = databases_.find(database);
  return found == databases_.end() ? nullptr : &found->second;
}

void SessionCache::evict_unrenewed_sessions(DatabaseEntry& database_entry, Instant now) const {
  if (now < database_entry.next_eviction_at) return;
  database_entry.next_eviction_at = now + max_renewal_age_ / 4;
  std::erase_if(database_entry.sessions,
                [&](const auto& entry) { return now > entry.second.renewed_at + max_renewal_age_; });
}

std::optional<SessionCache::Lookup> SessionCache::find(std::string_view database, const std::string& session_id,
                                                       Instant now) {
  const std::scoped_lock lock(mutex_);
  DatabaseEntry* const database_entry = find_database(database);
  if (database_entry == nullptr) return std::nullopt;
  const auto found = database_entry->sessions.find(session_id);
  if (found == database_entry->sessions.end() || now > found->second.renewed_at + max_renewal_age_) return std::nullopt;
  SessionEntry& entry = found->second;
  entry.used_at = now;
  if (!entry.is_renewal_queued && now >= entry.renewed_at + max_renewal_age_ / 2 &&
      database_entry->renewal_queue.size() < max_sessions_per_database) {
    database_entry->renewal_queue.push_back(session_id);
    entry.is_renewal_queued = true;
  }
  const Instant confirmed_at = std::max(entry.renewed_at, database_entry->polled_at);
  const bool should_refresh = now >= confirmed_at + session_poll_interval && now >= database_entry->next_refresh_at;
  if (should_refresh) database_entry->next_refresh_at = now + session_poll_interval;
  return Lookup{entry.session, confirmed_at, should_refresh};
}

void SessionCache::put(const std::string& session_id, Session session, Instant read_at) {
  if (session.identity->claims.size() > IdentityCache::max_claims_bytes) return;
  const std::scoped_lock lock(mutex_);
  DatabaseEntry* const database_entry = find_database(session.identity->database);
  if (database_entry == nullptr || read_at < database_entry->invalidated_at) return;
  if (const Instant* const rejected_at = rejections_.find(session_id); rejected_at != nullptr && read_at < *rejected_at)
    return;
  evict_unrenewed_sessions(*database_entry, read_at);
  auto& sessions = database_entry->sessions;
  if (sessions.size() >= max_sessions_per_database && !sessions.contains(session_id)) return;
  sessions.insert_or_assign(session_id,
                            SessionEntry{.session = std::move(session), .renewed_at = read_at, .used_at = read_at});
}

void SessionCache::erase(std::string_view database, const std::string& session_id) {
  const std::scoped_lock lock(mutex_);
  if (DatabaseEntry* const entry = find_database(database)) entry->sessions.erase(session_id);
}

std::optional<std::string> SessionCache::get_cursor(std::string_view database) {
  const std::scoped_lock lock(mutex_);
  const DatabaseEntry* const database_entry = find_database(database);
  return database_entry == nullptr ? std::nullopt : std::optional(database_entry->cursor);
}

void SessionCache::apply_poll(std::string_view database, Poll poll, Instant now) {
  const std::scoped_lock lock(mutex_);
  DatabaseEntry& database_entry = databases_[std::string(database)];
  if (poll.revoked_ids) {
    for (const std::string& session_id : *poll.revoked_ids) database_entry.sessions.erase(session_id);
  } else {
    database_entry.sessions.clear();
  }
  if (!poll.revoked_ids || !poll.revoked_ids->empty()) database_entry.invalidated_at = now;
  database_entry.cursor = std::move(poll.next_cursor);
  database_entry.polled_at = poll.start_time;
  evict_unrenewed_sessions(database_entry, now);
}

std::vector<std::string> SessionCache::take_renewals(std::string_view database, Instant now) {
  std::vector<std::string> session_ids;
  const std::scoped_lock lock(mutex_);
  DatabaseEntry* const database_entry = find_database(database);
  if (database_entry == nullptr) return session_ids;
  for (auto& queue = database_entry->renewal_queue; !queue.empty() && session_ids.size() < max_renewal_batch_size;
       queue.pop_front()) {
    const auto found = database_entry->sessions.find(queue.front());
    if (found == database_entry->sessions.end()) continue;
    SessionEntry& entry = found->second;
    if (std::exchange(entry.is_renewal_queued, false) && now <= entry.used_at + ttl)
      session_ids.push_back(queue.front());
  }
  return session_ids;
}

void SessionCache::record_renewals(std::string_view database, const std::vector<std::string>& session_ids,
                                   Instant start_time) {
  const std::scoped_lock lock(mutex_);
  DatabaseEntry* const database_entry = find_database(database);
  if (database_entry == nullptr) return;
  for (const std::string& session_id : session_ids) {
    const auto found = database_entry->sessions.find(session_id);
    if (found == database_entry->sessions.end()) continue;
    found->second.renewed_at = std::max(found->second.renewed_at, start_time);
    found->second.is_renewal_queued = false;
  }
}

void SessionCache::record_rejection(const std::string& session_id, Instant now) {
  const std::scoped_lock lock(mutex_);
  rejections_.put(session_id, now);
}

bool SessionCache::was_rejected(std::string_view session_id, Instant now) {
  const std::scoped_lock lock(mutex_);
  const Instant* const rejected_at = rejections_.find(session_id);
  return rejected_at != nullptr && now < *rejected_at + ttl;
}

}  // namespace spindle::auth
