#pragma once

#include <map>
#include <mutex>

#include "base/lru_cache.hpp"
#include "pg/pool/pool_scheduler.hpp"

namespace spindle::pg {

/// Adds the lock, the waiting and the connecting to PoolScheduler.
class PoolState {
 public:
  explicit PoolState(PoolOptions pool_options);
  PoolState(const PoolState&) = delete;
  PoolState& operator=(const PoolState&) = delete;
  ~PoolState();

  /// An idle connection of `user_pool`, or a new one to `target`, which must outlive the task.
  async::Task<Result<Lease>> acquire(UserPoolPtr user_pool, const Target& target, AcquireOptions acquire_options);
  void release_slot(SlotPtr slot);
  async::Task<> maintain();

  const PoolOptions options;
  /// These two bound how much of the budget goes to password checks and to listeners.
  const UserPoolPtr new_connection_pool;
  const UserPoolPtr listener_pool;

  /// Guards the members below, and every UserPool.
  std::mutex mutex;
  PoolScheduler scheduler;
  std::map<std::string, std::weak_ptr<UserPool>, std::less<>> service_pools;
  std::string last_service_database;

 private:
  struct BackgroundOpening;

  /// Runs `change` under the lock, then closes the slots and wakes the waiters in its effects.
  template <class Change>
  void update(Change change);
  async::Task<Result<SlotPtr>> wait_for_slot(UserPool& user_pool, Waiter& waiter, const AcquireOptions& acquire_options,
                                             Instant deadline);
  async::Task<Status> open_connection(Slot& slot, const Target& target, Instant deadline);
  async::Task<> open_in_background(std::shared_ptr<BackgroundOpening> opening, Instant deadline);
  /// Returns a slot that is released before `opening` has finished, or else null.
  async::Task<SlotPtr> wait_for_released_slot(UserPoolPtr user_pool, BackgroundOpening& opening);
  bool has_established_connection(const UserPool& user_pool);
  /// Call while the slot that failed to open is still leased.
  bool should_retry_after_failed_opening(const UserPool& user_pool);
  void log_connect_error(const Error& error, const Target& target);

  LruCache<Instant> logged_errors_{64};
};

}  // namespace spindle::pg
