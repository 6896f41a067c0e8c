#pragma once

#include <unordered_map>
#include <vector>

#include "pg/pool/user_pool.hpp"

namespace spindle::pg {

/// Decides who gets which slot of the connection budget. It does no I/O and takes no lock.
class PoolScheduler {
 public:
  /// What the pool must do after it has released its lock.
  struct Effects {
    std::vector<Waiter*> served;
    std::vector<SlotPtr> closed;
  };

  struct IdleLimits {
    std::size_t max_count;
    Duration max_time;
  };

  explicit PoolScheduler(std::size_t max_total);

  [[nodiscard]] UserPoolPtr make_user_pool(Target target, std::size_t max_open) const;
  /// A pool with no limit but `max_open`, whose connections are never reused. It bounds one use of the budget.
  static UserPoolPtr make_single_use_pool(std::size_t max_open);

  /// Null when the requester must wait.
  SlotPtr try_acquire(const UserPoolPtr& pool, const Requester& requester, Instant now, Effects& effects);
  /// False when the queue is full.
  bool enqueue(const UserPoolPtr& pool, Waiter& waiter);
  void dequeue(UserPool& pool, Waiter& waiter);
  /// The attempt to open the slot's connection has ended, with or without success.
  void finish_opening(Slot& slot, Instant now, Effects& effects);
  void release_slot(SlotPtr slot, bool is_reusable, Instant now, Effects& effects);
  /// Moves a leased slot to `pool`, unless that is full.
  void transfer_slot(Slot& slot, const UserPoolPtr& pool);

  /// Closes the idle connections that are past their limits, and serves the waiters that a delay had held back.
  void maintain(IdleLimits limits, Instant now, Effects& effects);
  void close_idle_slots(Effects& effects);

  [[nodiscard]] std::size_t get_open_count() const { return open_count_; }
  [[nodiscard]] std::size_t get_leased_count() const { return leases_.size(); }
  [[nodiscard]] std::size_t get_waiter_count() const { return waiter_count_; }

 private:
  [[nodiscard]] bool is_function_eligible(const UserPool& pool, const Requester& requester) const;
  [[nodiscard]] bool is_caller_within_limit(const UserPool& pool, std::size_t caller_key) const;
  [[nodiscard]] Waiter* find_next_waiter(const UserPool& pool) const;
  SlotPtr lease_slot(const UserPoolPtr& pool, const Requester& requester, Instant now, Effects& effects);
  SlotPtr take_idle_slot(UserPool& pool, std::size_t affinity, Instant now, Effects& effects);
  [[nodiscard]] bool should_leave_idle_slots(const UserPool& pool, const Requester& requester, Instant now) const;
  [[nodiscard]] bool can_grow(const UserPool& pool, Instant now) const;
  bool free_budget_for(const UserPool& pool, Effects& effects);
  [[nodiscard]] bool is_database_full(const UserPool& pool) const;
  [[nodiscard]] UserPoolPtr find_starved_pool(const Slot& slot, Instant now) const;
  void serve_waiters(const UserPoolPtr& pool, Instant now, Effects& effects);
  void serve_all_waiters(Instant now, Effects& effects, const UserPool* skipped_pool = nullptr);
  void add_to_budget(const UserPoolPtr& pool);
  void remove_from_budget(const UserPoolPtr& pool);
  void close_slot(SlotPtr slot, Effects& effects);

  std::size_t max_total_;
  std::size_t max_per_database_;
  std::size_t open_count_ = 0;
  std::size_t waiter_count_ = 0;
  std::unordered_map<std::size_t, std::size_t> open_count_by_database_;
  std::vector<const Slot*> leases_;
  std::vector<UserPoolPtr> connected_pools_;
  /// The pools that have waiters, least recently served first.
  std::vector<UserPoolPtr> waiting_pools_;
};

}  // namespace spindle::pg
