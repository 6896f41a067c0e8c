#pragma once

#include <string>
#include <string_view>

#include "async/single_flight.hpp"
#include "auth/auth_options.hpp"
#include "auth/principal.hpp"
#include "auth/session/session_cache.hpp"
#include "auth/session/session_codec.hpp"

namespace spindle::pg {
class Pool;
}

namespace spindle::auth {

class RoleStatusCache;

/// Creates, verifies and revokes the sessions in pgarachne.sessions. One poll of a database's revocation log confirms
/// all its cached sessions. Only requests trigger a poll, so an idle gateway sends no queries. Thread-safe.
class SessionStore {
 public:
  SessionStore(const AuthOptions& options, pg::Pool& pool, RoleStatusCache& role_statuses)
      : options_(&options),
        pool_(&pool),
        role_statuses_(&role_statuses),
        codec_(options.jwt.secret),
        cache_(options.sessions.idle_timeout) {}

  /// Returns the identity that a session of `principal` would have. Stores nothing.
  [[nodiscard]] Result<IdentityPtr> prepare_identity(std::string_view database, const Principal& principal) const;
  /// Stores a session for a result of `prepare_identity`, and returns its cookie.
  async::Task<Result<std::string>> create(IdentityPtr identity, RoleBinding role_binding);
  async::Task<Result<IdentityPtr>> verify(std::string_view database, std::string_view cookie);
  /// Succeeds for an invalid cookie too.
  async::Task<Status> revoke(std::string_view database, std::string_view cookie);

 private:
  [[nodiscard]] IdentityPtr make_session_identity(std::string_view database, const SessionData& data) const;
  /// Reads and renews one session, and caches the result.
  async::Task<Result<Session>> load(std::string_view database, std::string_view cookie, std::string session_id);
  /// Must precede a query whose result is cached, so that later polls list every revocation after that query.
  async::Task<Status> initialize_cursor(std::string_view database);
  async::Task<Status> poll_revocations(std::string_view database);
  async::Task<Status> renew_queued_sessions(std::string_view database);
  async::Task<> refresh_in_background(std::string database);

  const AuthOptions* options_;
  pg::Pool* pool_;
  RoleStatusCache* role_statuses_;
  SessionCodec codec_;
  SessionCache cache_;
  /// By session id.
  async::SingleFlight<Result<Session>> loads_;
  /// These two are by database.
  async::SingleFlight<Status> polls_;
  async::SingleFlight<Status> renewals_;
};

}  // namespace spindle::auth
