#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "pg/pool/pool.hpp"
#include "pg/replicas/replica_tracker.hpp"

namespace spindle::config {
struct ReadHost;
}

namespace spindle::pg {

/// `primary` with its hosts replaced by `host`.
Target make_replica_target(Target primary, const config::ReadHost& host);
/// "host:port".
std::string get_replica_name(const Target& target);

class ReplicaSet;

/// The replica for one attempt at a read. It must be passed to `ReplicaSet::release_route`.
struct ReplicaRoute {
  ReplicaTracker::Selection selection;
  std::string_view name;
  ReplicaSet* replicas = nullptr;
  Pool* pool = nullptr;
  UserPoolPtr user_pool;
};

/// The servers of DB_READ_HOSTS. Each has a pool and a connection budget of its own, so that one that hangs cannot take
/// the primary's connections. Their WAL positions are polled only while there are reads. Thread-safe.
class ReplicaSet {
 public:
  enum class Health : std::uint8_t { usable, unusable, stalled, unreachable };

  ReplicaSet(const config::Settings& settings, Pool& primary_pool);

  /// Spawns the maintenance of the pools on the current event loop.
  void start();

  /// Nullopt if the read must run on the primary. `login` is the caller's pool there.
  std::optional<ReplicaRoute> select_route(const UserPoolPtr& login, const ReadRequirement& requirement);
  void release_route(const ReplicaRoute& route);
  /// Keeps `login` away from the replica of `route` for a while, after it has failed to connect.
  void record_connect_failure(const ReplicaRoute& route, const UserPoolPtr& login);
  /// `stalled` and `unreachable` mean that a running read should be repeated on the primary.
  Health get_health(const ReplicaRoute& route);

  /// Starts or prolongs the polling, which connects as DB_USER to `database`.
  void record_use(std::string_view database, Instant now);

 private:
  struct LoginEntry {
    std::weak_ptr<UserPool> user_pool;
    Instant retry_at;
  };
  struct Replica {
    std::unique_ptr<Pool> pool;
    Target service_target;
    std::string name;
    /// By the login's pool on the primary. An entry is removed after that pool has been destroyed.
    std::map<std::weak_ptr<UserPool>, LoginEntry, std::owner_less<>> logins;
    /// The problem that was last logged. Empty for a usable replica.
    std::string logged_problem;
    Instant logged_at;
  };

  /// `server_index` is that of a replica, or the number of replicas for the primary.
  async::Task<> poll_while_in_use(std::size_t server_index);
  // These two return whether the server has responded.
  async::Task<bool> poll_primary(UserPoolPtr login);
  async::Task<bool> poll_replica(std::size_t index, UserPoolPtr login);
  // These two need the mutex.
  static UserPoolPtr get_user_pool(Replica& replica, const UserPoolPtr& login);
  void report_state(std::size_t index, std::string_view cause);

  Pool& primary_pool_;
  std::atomic<Instant> used_at_;

  std::mutex mutex_;
  std::vector<Replica> replicas_;
  ReplicaTracker tracker_;
  std::string polled_database_;
  Instant polling_started_at_;
  /// By server index.
  std::vector<bool> is_polling_;
  /// Why the last query to the primary failed, or empty.
  std::string primary_error_;
};

}  // namespace spindle::pg
