#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "async/cancellation.hpp"
#include "async/task.hpp"
#include "base/result.hpp"
#include "pg/connection.hpp"
#include "pg/connector.hpp"
#include "pg/pool/pool_options.hpp"

namespace spindle::pg {

/// The connections of one login to one database.
struct UserPool;
using UserPoolPtr = std::shared_ptr<UserPool>;

/// The shortest time passed to `Lease::record_round_trip`, or `Clock::duration::max()`.
Clock::duration get_min_round_trip_time(const UserPool& user_pool);

struct Slot;
class PoolState;

/// Who needs a connection, and for what. Each caller and each function has a limit, and waiters are served round-robin.
/// Requesters with the same `function_key` must have the same `may_` flags.
struct Requester {
  std::size_t caller_key = 0;
  std::size_t function_key = 0;
  /// A connection that last served the same value is preferred, because its cached plans are still valid.
  std::size_t affinity = 0;
  /// For credential checks and stream checks, which must work while calls occupy all other connections.
  bool may_use_reserve = false;
  /// False for background work that is not worth a new connection.
  bool may_connect = true;
  /// For a download, which holds its connection for long. It opens a connection rather than take one that short calls
  /// are using, which would then have to wait for a new one.
  bool is_bulk = false;
};

struct AcquireOptions {
  Requester requester;
  async::Cancellation* cancellation = nullptr;
  /// Replaces `PoolOptions::acquire_timeout`. When it passes, the error is ErrorCode::timeout.
  std::optional<Duration> timeout;
  /// For work that takes far less time than connecting. If it has to open a connection, it takes one that is released
  /// in the meantime.
  bool is_short = false;
};

/// Exclusive use of a connection. The destructor returns it to the pool, which closes it unless it `is_reusable`.
class Lease {
 public:
  Lease(PoolState& pool, std::unique_ptr<Slot> slot);
  Lease(Lease&& other) noexcept;
  Lease& operator=(Lease&&) = delete;
  ~Lease();

  Connection& operator*() const;
  Connection* operator->() const { return &**this; }

  void record_round_trip(Clock::duration duration);
  /// A login's ALTER ROLE … SET values become its sessions' defaults, so a change retires its open connections.
  void record_login_settings(std::string_view settings);

 private:
  friend class Pool;

  PoolState* pool_;
  std::unique_ptr<Slot> slot_;
};

/// Whether a statement runs an application's function, which can leave state on the session.
enum class SqlOrigin : std::uint8_t { gateway, application };

/// Every connection of the process, under one budget. Thread-safe.
///
/// A function that connects can fail with ErrorCode::unavailable (an outage or a timeout), ErrorCode::not_found (the
/// database does not exist or has no schema) or, for a target with a password, ErrorCode::unauthenticated.
class Pool {
 public:
  explicit Pool(PoolOptions options);
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;
  ~Pool();

  /// Closes idle connections and publishes the pool's gauges until the loop stops. Spawn it once.
  async::Task<> maintain();

  /// The pool of DB_USER. This does not connect.
  UserPoolPtr service(std::string_view database);
  /// An empty pool of connections to `target`. This does not connect.
  UserPoolPtr make_user_pool(Target target);
  /// Stops reusing the connections of `user_pool`. A pool is also retired when PostgreSQL rejects its password.
  void retire(UserPool& user_pool);
  bool is_retired(const UserPool& user_pool);
  /// Whether `user_pool` has ever had a connection, which shows that its database exists.
  bool has_connected(const UserPool& user_pool);

  async::Task<Result<Lease>> acquire(UserPoolPtr user_pool, AcquireOptions options);
  /// A new connection of DB_USER to DB_LISTEN_HOST, which is closed when the lease ends.
  async::Task<Result<Lease>> acquire_for_listening(std::string database);
  /// Opens a new connection, at most four at a time, with fairness between values of `caller_key`. It is closed when
  /// the lease ends, unless it is passed to `adopt`.
  async::Task<Result<Lease>> open_connection(Target target, std::size_t caller_key);
  /// Moves a connection from `open_connection` into `user_pool`, or closes it if that pool is full.
  void adopt(Lease lease, const UserPoolPtr& user_pool);

  /// Runs one statement as the pool's login, on a clean session. It may use the reserved connection.
  async::Task<Result<Rows>> query(UserPoolPtr user_pool, std::string sql, Params params = {},
                                  SqlOrigin origin = SqlOrigin::gateway);

  /// The database of the last connection that DB_USER opened, or empty.
  std::string get_last_service_database();

 private:
  std::unique_ptr<PoolState> state_;
};

}  // namespace spindle::pg
