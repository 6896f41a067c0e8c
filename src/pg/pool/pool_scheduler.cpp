#include "pg/pool/pool_scheduler.hpp"

#include <algorithm>
#include <ranges>
#include <utility>

namespace spindle::pg {
namespace {

constexpr std::size_t max_waiters = 20'000;
constexpr std::size_t max_waiters_per_caller = 5'000;
constexpr std::size_t max_opening_per_pool = 4;
/// Anonymous callers can invent database names, and each name would otherwise take a slot of the budget.
constexpr std::size_t max_unverified_pools = 4;
/// A connection beyond `IdleLimits::max_count` stays open this long, which spans the gap between two bursts of calls.
constexpr Duration surplus_idle_time = 10s;
/// Without a minimum age, pools that compete for the budget would spend all their time connecting.
constexpr Duration min_age_before_eviction = 50ms;
/// After this many leases with other affinities, any slot has lost its own.
constexpr int max_affinity_score = 256;
/// An idle slot is hot if it has at least this affinity score and was released this recently.
constexpr int min_hot_affinity_score = 16;
constexpr Duration max_hot_idle_time = 100ms;

// A running call cannot be preempted, so each of these limits keeps some of `capacity` free in advance.

/// For one caller in a pool, and for one database in the budget.
std::size_t get_tenant_limit(std::size_t capacity) { return capacity - (capacity / 5); }

/// For everything but credential checks and stream checks.
std::size_t get_unreserved_limit(std::size_t capacity) { return capacity >= 5 ? capacity - 1 : capacity; }

std::size_t get_function_limit(std::size_t capacity) {
  return capacity < 3 ? capacity : get_unreserved_limit(capacity) - std::max<std::size_t>(1, capacity / 16);
}

bool is_unverified(const UserPool& pool) { return !pool.has_connected && !pool.is_retired; }

bool is_expired(const Slot& slot, Instant now) {
  const UserPool& pool = *slot.user_pool;
  return pool.is_retired || now >= slot.expires_at || slot.opened_at < pool.login_settings_changed_at;
}

void record_affinity(Slot& slot, std::size_t affinity) {
  if (slot.affinity_score == 0) slot.affinity = affinity;
  slot.affinity_score = std::min(slot.affinity_score + (slot.affinity == affinity ? 1 : -1), max_affinity_score);
}

SlotPtr pop_oldest_slot(UserPool& pool) {
  SlotPtr slot = std::move(pool.idle_slots.front());
  pool.idle_slots.pop_front();
  return slot;
}

}  // namespace

PoolScheduler::PoolScheduler(std::size_t max_total)
    : max_total_(max_total), max_per_database_(get_tenant_limit(max_total)) {}

UserPoolPtr PoolScheduler::make_user_pool(Target target, std::size_t max_open) const {
  const std::size_t capacity = std::min(max_open, max_per_database_);
  auto pool = std::make_shared<UserPool>();
  pool->database_key = std::hash<std::string>{}(target.database);
  pool->max_open = max_open;
  pool->max_per_function = get_function_limit(capacity);
  // A pool with a password has only one caller. In the others, one caller must not exhaust a function's limit.
  const bool has_caller_limit = !target.password && get_tenant_limit(capacity) < capacity;
  pool->max_per_caller = has_caller_limit ? std::min(get_tenant_limit(capacity), pool->max_per_function - 1) : capacity;
  pool->max_unreserved = get_unreserved_limit(capacity);
  pool->target = std::move(target);
  return pool;
}

UserPoolPtr PoolScheduler::make_single_use_pool(std::size_t max_open) {
  auto pool = std::make_shared<UserPool>();
  pool->max_open = pool->max_per_caller = pool->max_per_function = pool->max_unreserved = max_open;
  pool->is_retired = true;
  return pool;
}

SlotPtr PoolScheduler::try_acquire(const UserPoolPtr& pool, const Requester& requester, Instant now, Effects& effects) {
  if (!is_function_eligible(*pool, requester) || !is_caller_within_limit(*pool, requester.caller_key)) {
    return nullptr;
  }
  return find_next_waiter(*pool) == nullptr ? lease_slot(pool, requester, now, effects) : nullptr;
}

bool PoolScheduler::enqueue(const UserPoolPtr& pool, Waiter& waiter) {
  if (waiter_count_ >= max_waiters) return false;
  const Requester& requester = waiter.requester;
  std::size_t& caller_waiter_count = pool->waiter_count_by_caller[requester.caller_key];
  if (caller_waiter_count >= max_waiters_per_caller) return false;
  if (pool->wait_queue.empty()) waiting_pools_.push_back(pool);
  auto& waiters = pool->wait_queue.find_or_insert(requester.function_key).find_or_insert(requester.caller_key);
  waiter.queue_position = waiters.insert(waiters.end(), &waiter);
  ++caller_waiter_count;
  ++waiter_count_;
  return true;
}

void PoolScheduler::dequeue(UserPool& pool, Waiter& waiter) {
  const Requester& requester = waiter.requester;
  auto& callers = pool.wait_queue.at(requester.function_key);
  auto& waiters = callers.at(requester.caller_key);
  waiters.erase(waiter.queue_position);
  --waiter_count_;
  if (--pool.waiter_count_by_caller.at(requester.caller_key) == 0) {
    pool.waiter_count_by_caller.erase(requester.caller_key);
  }
  if (waiters.empty()) callers.erase(requester.caller_key);
  if (callers.empty()) pool.wait_queue.erase(requester.function_key);
  if (pool.wait_queue.empty()) {
    std::erase_if(waiting_pools_, [&](const UserPoolPtr& other) { return other.get() == &pool; });
  }
}

void PoolScheduler::finish_opening(Slot& slot, Instant now, Effects& effects) {
  --slot.user_pool->opening_count;
  serve_waiters(slot.user_pool, now, effects);
}

void PoolScheduler::release_slot(SlotPtr slot, bool is_reusable, Instant now, Effects& effects) {
  const UserPoolPtr pool = slot->user_pool;
  std::erase(leases_, slot.get());
  const UserPoolPtr starved_pool = find_starved_pool(*slot, now);
  if (!is_reusable || starved_pool || is_expired(*slot, now)) {
    close_slot(std::move(slot), effects);
    if (starved_pool) serve_waiters(starved_pool, now, effects);
    serve_all_waiters(now, effects);
    return;
  }
  // Other pools may have waited for a limit that this lease counted against. They go first, before the slot is idle
  // and they could evict it.
  serve_all_waiters(now, effects, pool.get());
  slot->idle_since = now;
  pool->idle_slots.push_back(std::move(slot));
  serve_waiters(pool, now, effects);
  if (!pool->idle_slots.empty()) serve_all_waiters(now, effects, pool.get());
}

void PoolScheduler::transfer_slot(Slot& slot, const UserPoolPtr& pool) {
  if (pool->open_count >= pool->max_open || is_database_full(*pool)) return;
  remove_from_budget(slot.user_pool);
  slot.user_pool = pool;
  add_to_budget(pool);
}

void PoolScheduler::maintain(IdleLimits limits, Instant now, Effects& effects) {
  const Duration max_surplus_time =
      limits.max_time > 0s ? std::min(surplus_idle_time, limits.max_time / 2) : surplus_idle_time;
  for (const UserPoolPtr& pool : std::vector(connected_pools_)) {
    std::size_t idle_count = pool->idle_slots.size();
    for (SlotPtr& slot : std::exchange(pool->idle_slots, {})) {
      const auto idle_time = now - slot->idle_since;
      const bool is_surplus = idle_count > limits.max_count && idle_time >= max_surplus_time;
      if (is_surplus || is_expired(*slot, now) || (limits.max_time > 0s && idle_time >= limits.max_time)) {
        --idle_count;
        close_slot(std::move(slot), effects);
      } else {
        pool->idle_slots.push_back(std::move(slot));
      }
    }
  }
  serve_all_waiters(now, effects);
}

void PoolScheduler::close_idle_slots(Effects& effects) {
  for (const UserPoolPtr& pool : std::vector(connected_pools_)) {
    while (!pool->idle_slots.empty()) close_slot(pop_oldest_slot(*pool), effects);
  }
}

/// The limits also apply to the database, because each Basic login has a pool of its own.
bool PoolScheduler::is_function_eligible(const UserPool& pool, const Requester& requester) const {
  if (!requester.may_connect && pool.idle_slots.empty()) return false;
  // In the queue it would take the next slot that a short call releases. `finish_opening` serves it.
  if (requester.is_bulk && pool.opening_count >= max_opening_per_pool) return false;
  struct {
    std::size_t leases = 0;
    std::size_t function_leases = 0;
  } in_pool, in_database;
  for (const Slot* const lease : leases_) {
    if (lease->user_pool->database_key != pool.database_key) continue;
    const std::size_t is_same_function = lease->requester.function_key == requester.function_key ? 1 : 0;
    ++in_database.leases;
    in_database.function_leases += is_same_function;
    if (lease->user_pool.get() != &pool) continue;
    ++in_pool.leases;
    in_pool.function_leases += is_same_function;
  }
  if (in_pool.function_leases >= pool.max_per_function ||
      in_database.function_leases >= get_function_limit(max_per_database_)) {
    return false;
  }
  return requester.may_use_reserve ||
         (in_pool.leases < pool.max_unreserved && in_database.leases < get_unreserved_limit(max_per_database_) &&
          leases_.size() < get_unreserved_limit(max_total_));
}

bool PoolScheduler::is_caller_within_limit(const UserPool& pool, std::size_t caller_key) const {
  const auto lease_count = std::ranges::count_if(leases_, [&](const Slot* lease) {
    return lease->user_pool.get() == &pool && lease->requester.caller_key == caller_key;
  });
  return std::cmp_less(lease_count, pool.max_per_caller);
}

Waiter* PoolScheduler::find_next_waiter(const UserPool& pool) const {
  for (const auto& [function_key, callers] : pool.wait_queue) {
    if (!is_function_eligible(pool, callers.begin()->second.front()->requester)) continue;
    for (const auto& [caller_key, waiters] : callers) {
      if (is_caller_within_limit(pool, caller_key)) return waiters.front();
    }
  }
  return nullptr;
}

SlotPtr PoolScheduler::lease_slot(const UserPoolPtr& pool, const Requester& requester, Instant now, Effects& effects) {
  SlotPtr slot;
  if (!should_leave_idle_slots(*pool, requester, now)) slot = take_idle_slot(*pool, requester.affinity, now, effects);
  if (!slot) {
    if (!can_grow(*pool, now) || !free_budget_for(*pool, effects)) return nullptr;
    slot = std::make_unique<Slot>(pool);
    add_to_budget(pool);
    ++pool->opening_count;
  }
  slot->requester = requester;
  record_affinity(*slot, requester.affinity);
  leases_.push_back(slot.get());
  return slot;
}

/// The slot that has served this affinity most, so that the same few server processes keep their plans and caches.
/// If there is none, the slot that is worth least to another affinity. Of equal slots, the one released last.
SlotPtr PoolScheduler::take_idle_slot(UserPool& pool, std::size_t affinity, Instant now, Effects& effects) {
  const auto get_rank = [&](const SlotPtr& slot) {
    return slot->affinity == affinity ? slot->affinity_score : -slot->affinity_score;
  };
  while (!pool.idle_slots.empty()) {
    const auto best = std::prev(std::ranges::max_element(pool.idle_slots | std::views::reverse, {}, get_rank).base());
    SlotPtr slot = std::move(*best);
    pool.idle_slots.erase(best);
    if (!is_expired(*slot, now)) return slot;
    close_slot(std::move(slot), effects);
  }
  return nullptr;
}

bool PoolScheduler::should_leave_idle_slots(const UserPool& pool, const Requester& requester, Instant now) const {
  if (!requester.is_bulk || !can_grow(pool, now) || open_count_ >= max_total_ || is_database_full(pool)) return false;
  return std::ranges::all_of(pool.idle_slots, [&](const SlotPtr& slot) {
    return !slot->requester.is_bulk && slot->affinity_score >= min_hot_affinity_score &&
           now - slot->idle_since < max_hot_idle_time;
  });
}

bool PoolScheduler::can_grow(const UserPool& pool, Instant now) const {
  if (pool.open_count >= pool.max_open || pool.opening_count >= max_opening_per_pool) return false;
  if (pool.open_count > 0) return now >= pool.no_growth_until;
  if (!is_unverified(pool)) return true;
  const auto unverified_count =
      std::ranges::count_if(connected_pools_, [](const UserPoolPtr& other) { return is_unverified(*other); });
  return std::cmp_less(unverified_count, max_unverified_pools);
}

/// If the budget is exhausted, closes the connection that has been idle longest. False when none is idle.
bool PoolScheduler::free_budget_for(const UserPool& pool, Effects& effects) {
  const bool needs_same_database = is_database_full(pool);
  if (open_count_ < max_total_ && !needs_same_database) return true;
  UserPool* victim = nullptr;
  for (const UserPoolPtr& other : connected_pools_) {
    if (other->idle_slots.empty() || (needs_same_database && other->database_key != pool.database_key)) continue;
    if (victim == nullptr || other->idle_slots.front()->idle_since < victim->idle_slots.front()->idle_since) {
      victim = other.get();
    }
  }
  if (victim != nullptr) close_slot(pop_oldest_slot(*victim), effects);
  return victim != nullptr;
}

bool PoolScheduler::is_database_full(const UserPool& pool) const {
  const auto found = open_count_by_database_.find(pool.database_key);
  return found != open_count_by_database_.end() && found->second >= max_per_database_;
}

/// A pool that waits only for the budget, and has fewer connections than the pool of `slot`.
UserPoolPtr PoolScheduler::find_starved_pool(const Slot& slot, Instant now) const {
  if (open_count_ < max_per_database_) return nullptr;
  const UserPool& owner = *slot.user_pool;
  for (const UserPoolPtr& other : waiting_pools_) {
    const bool has_fewer = other->open_count + 1 < owner.open_count ||
                           (other->open_count == 0 && now - slot.opened_at >= min_age_before_eviction);
    if (!has_fewer || !other->idle_slots.empty() || !can_grow(*other, now)) continue;
    const bool needs_slot =
        is_database_full(*other) ? other->database_key == owner.database_key : open_count_ >= max_total_;
    if (needs_slot && find_next_waiter(*other) != nullptr) return other;
  }
  return nullptr;
}

void PoolScheduler::serve_waiters(const UserPoolPtr& pool, Instant now, Effects& effects) {
  while (Waiter* const waiter = find_next_waiter(*pool)) {
    const Requester& requester = waiter->requester;
    waiter->slot = lease_slot(pool, requester, now, effects);
    if (!waiter->slot) return;
    pool->wait_queue.at(requester.function_key).move_to_back(requester.caller_key);
    pool->wait_queue.move_to_back(requester.function_key);
    const auto position = std::ranges::find(waiting_pools_, pool);
    std::ranges::rotate(position, std::next(position), waiting_pools_.end());
    dequeue(*pool, *waiter);
    effects.served.push_back(waiter);
  }
}

void PoolScheduler::serve_all_waiters(Instant now, Effects& effects, const UserPool* skipped_pool) {
  for (const UserPoolPtr& pool : std::vector(waiting_pools_)) {
    if (pool.get() != skipped_pool) serve_waiters(pool, now, effects);
  }
}

void PoolScheduler::add_to_budget(const UserPoolPtr& pool) {
  ++open_count_;
  ++open_count_by_database_[pool->database_key];
  if (pool->open_count++ > 0) return;
  connected_pools_.push_back(pool);
  pool->min_round_trip_time = Clock::duration::max();
}

void PoolScheduler::remove_from_budget(const UserPoolPtr& pool) {
  --open_count_;
  if (--open_count_by_database_.at(pool->database_key) == 0) open_count_by_database_.erase(pool->database_key);
  if (--pool->open_count == 0) std::erase(connected_pools_, pool);
}

void PoolScheduler::close_slot(SlotPtr slot, Effects& effects) {
  remove_from_budget(slot->user_pool);
  effects.closed.push_back(std::move(slot));
}

}  // namespace spindle::pg
