#include "pg/pool/pool_scheduler.hpp"

#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <algorithm>
#include <map>
#include <utility>

namespace spindle::pg {
namespace {

/// Drives a scheduler as the pool does, without real connections.
class PoolModel {
 public:
  explicit PoolModel(std::size_t max_total) : scheduler(max_total), max_total_(max_total) {}
  /// An idle slot and its pool own each other.
  ~PoolModel() { scheduler.close_idle_slots(effects_); }

  UserPoolPtr add_pool(std::string database, std::size_t max_open) {
    return pools.emplace_back(scheduler.make_user_pool({.database = std::move(database)}, max_open));
  }

  /// False when the queue is full.
  bool acquire(const UserPoolPtr& pool, Requester requester) {
    QueuedRequest& request = queue.emplace_back();
    request.pool = pool;
    request.waiter.requester = requester;
    SlotPtr slot = scheduler.try_acquire(pool, requester, now, effects_);
    const bool is_accepted = slot || scheduler.enqueue(pool, request.waiter);
    if (slot || !is_accepted) queue.pop_back();
    if (slot) leases.push_back(std::move(slot));
    apply_effects();
    return is_accepted;
  }

  void acquire_and_connect(const UserPoolPtr& pool, Requester requester) {
    acquire(pool, requester);
    connect(*leases.back());
  }

  void cancel_request(std::size_t index) {
    const auto request = std::next(queue.begin(), static_cast<std::ptrdiff_t>(index));
    scheduler.dequeue(*request->pool, request->waiter);
    queue.erase(request);
  }

  void connect(Slot& slot) {
    if (slot.opened_at != Instant{}) return;
    slot.opened_at = now;
    slot.user_pool->has_connected = true;
    scheduler.finish_opening(slot, now, effects_);
    apply_effects();
  }

  void release(std::size_t index, bool is_reusable = true) {
    connect(*leases[index]);
    SlotPtr slot = std::move(leases[index]);
    std::erase(leases, nullptr);
    scheduler.release_slot(std::move(slot), is_reusable, now, effects_);
    apply_effects();
  }

  void maintain() {
    scheduler.maintain({.max_count = 1, .max_time = 10s}, now, effects_);
    apply_effects();
  }

  void close_idle_slots() {
    scheduler.close_idle_slots(effects_);
    apply_effects();
  }

  std::size_t count_releases_until_served(const UserPoolPtr& pool, std::size_t caller_key) {
    std::size_t count = 0;
    for (; count_leases(pool, &Requester::caller_key, caller_key) == 0 && !leases.empty(); ++count) release(0);
    return count;
  }

  [[nodiscard]] std::size_t count_leases(const UserPoolPtr& pool, std::size_t Requester::* key,
                                         std::size_t value) const {
    return std::ranges::count_if(
        leases, [&](const SlotPtr& slot) { return slot->user_pool == pool && slot->requester.*key == value; });
  }

  void check_invariants() const {
    RC_ASSERT(scheduler.get_leased_count() == leases.size());
    RC_ASSERT(scheduler.get_waiter_count() == queue.size());
    std::size_t idle_count = 0;
    std::map<std::string, std::size_t> open_count_by_database;
    for (const UserPoolPtr& pool : pools) {
      idle_count += pool->idle_slots.size();
      RC_ASSERT(pool->open_count <= pool->max_open);
      RC_ASSERT((open_count_by_database[pool->target.database] += pool->open_count) <= max_total_ - (max_total_ / 5));
    }
    RC_ASSERT(scheduler.get_open_count() == leases.size() + idle_count);
    RC_ASSERT(scheduler.get_open_count() <= max_total_);
    for (const SlotPtr& slot : leases) {
      const UserPoolPtr& pool = slot->user_pool;
      RC_ASSERT(count_leases(pool, &Requester::caller_key, slot->requester.caller_key) <= pool->max_per_caller);
      RC_ASSERT(count_leases(pool, &Requester::function_key, slot->requester.function_key) <= pool->max_per_function);
    }
  }

  struct QueuedRequest {
    UserPoolPtr pool;
    Waiter waiter;
  };

  PoolScheduler scheduler;
  Instant now = Instant{} + 1h;
  std::vector<UserPoolPtr> pools;
  std::list<QueuedRequest> queue;
  std::vector<SlotPtr> leases;

 private:
  /// Also checks that one caller's calls of one function are served in order of arrival.
  void apply_effects() {
    for (Waiter* const served : std::exchange(effects_, {}).served) {
      const auto first = std::ranges::find_if(queue, [&](const QueuedRequest& request) {
        const Requester& requester = request.waiter.requester;
        return request.pool == served->slot->user_pool && requester.caller_key == served->requester.caller_key &&
               requester.function_key == served->requester.function_key;
      });
      RC_ASSERT(first != queue.end() && &first->waiter == served);
      leases.push_back(std::move(served->slot));
      queue.erase(first);
    }
  }

  std::size_t max_total_;
  PoolScheduler::Effects effects_;
};

std::size_t generate_below(std::size_t bound) {
  return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange<std::size_t>(0, bound));
}

void run_random_step(PoolModel& model) {
  const std::size_t kind = generate_below(10);
  model.now += std::chrono::milliseconds(generate_below(7));
  if (kind < 4) {
    const std::size_t function_key = generate_below(3);
    model.acquire(model.pools[generate_below(model.pools.size())],
                  {generate_below(3), function_key, generate_below(2), function_key == 0});
  } else if (kind < 7 && !model.leases.empty()) {
    model.release(generate_below(model.leases.size()), generate_below(11) != 0);
  } else if (kind == 7 && !model.leases.empty()) {
    model.connect(*model.leases.back());
  } else if (kind == 8 && !model.queue.empty()) {
    model.cancel_request(generate_below(model.queue.size()));
  } else {
    model.now += std::chrono::seconds(generate_below(5));
    model.maintain();
  }
}

TEST(PoolScheduler, KeepsEveryLimitAndLosesNoWaiter) {
  EXPECT_TRUE(rc::check([] {
    PoolModel model(1 + generate_below(12));
    for (const char* database : {"a", "a", "b", "b", "c"}) model.add_pool(database, 1 + generate_below(8));
    for (std::size_t steps = generate_below(200); steps > 0; --steps) {
      run_random_step(model);
      model.check_invariants();
    }
    // Releases alone, without maintenance, must serve every waiter.
    while (!model.leases.empty()) {
      model.release(0);
      model.check_invariants();
    }
    RC_ASSERT(model.queue.empty());
    model.close_idle_slots();
    RC_ASSERT(model.scheduler.get_open_count() == 0U);
    for (const UserPoolPtr& pool : model.pools)
      RC_ASSERT(pool->waiter_count_by_caller.empty() && pool->opening_count == 0U);
  }));
}

TEST(PoolScheduler, DownloadsLeaveAHotConnectionToShortCallsWhileThePoolCanGrow) {
  for (const std::size_t max_open : {1U, 25U}) {
    PoolModel model(80);
    const UserPoolPtr pool = model.add_pool("a", max_open);
    for (int call = 0; call < 20; ++call) {
      model.acquire(pool, {.affinity = 1});
      model.release(0);
    }
    for (int call = 0; call < 8; ++call)
      model.acquire(pool, {.caller_key = 1, .function_key = 1, .affinity = 2, .is_bulk = true});
    while (max_open > 1 && !model.queue.empty()) model.connect(*model.leases.back());
    EXPECT_EQ(model.leases.size(), max_open > 1 ? 8U : 1U);
    EXPECT_EQ(pool->idle_slots.size(), max_open > 1 ? 1U : 0U);
  }
}

TEST(PoolScheduler, AFloodDelaysAnotherCallerByTwoCallsAtMost) {
  for (const std::size_t function_key : {0U, 1U}) {
    PoolModel model(10);
    const UserPoolPtr pool = model.add_pool("a", 2);
    for (int call = 0; call < 1000; ++call) model.acquire(pool, {.caller_key = 1});
    model.acquire(pool, {.caller_key = 2, .function_key = function_key});
    EXPECT_LE(model.count_releases_until_served(pool, 2), 2U);
  }
}

TEST(PoolScheduler, EachLimitLeavesConnectionsForTheNextKindOfRequester) {
  PoolModel model(80);
  const UserPoolPtr pool = model.add_pool("a", 25);
  for (int call = 0; call < 40; ++call) model.acquire_and_connect(pool, {.caller_key = 100});
  EXPECT_EQ(model.leases.size(), 20U);
  for (std::size_t caller = 0; caller < 40; ++caller) model.acquire_and_connect(pool, {.caller_key = caller});
  EXPECT_EQ(model.leases.size(), 23U);
  for (std::size_t function = 1; function < 5; ++function) model.acquire_and_connect(pool, {.function_key = function});
  EXPECT_EQ(model.leases.size(), 24U);
  model.acquire_and_connect(pool, {.function_key = 9, .may_use_reserve = true});
  EXPECT_EQ(model.leases.size(), 25U);
}

TEST(PoolScheduler, TheSlotThatHasServedAnAffinityMostIsPreferredToTheMostRecent) {
  PoolModel model(10);
  const UserPoolPtr pool = model.add_pool("a", 4);
  for (int call = 0; call < 5; ++call) {
    model.acquire(pool, {.affinity = 1});
    model.release(0);
  }
  model.acquire(pool, {.affinity = 1});
  const Slot* const warm_slot = model.leases.front().get();
  model.acquire(pool, {.affinity = 1});
  model.release(0);
  model.release(0);
  for (const std::size_t affinity : {1U, 2U}) {
    model.acquire(pool, {.affinity = affinity});
    EXPECT_EQ(model.leases.front().get() == warm_slot, affinity == 1);
    model.release(0);
  }
}

TEST(PoolScheduler, SequentialCallsReuseOneSlotAfterABurstHasUsedSeveral) {
  PoolModel model(10);
  const UserPoolPtr pool = model.add_pool("a", 4);
  for (int burst = 0; burst < 1000; ++burst) {
    for (int call = 0; call < 3; ++call) model.acquire(pool, {.affinity = 1});
    for (int call = 0; call < 3; ++call) model.release(0);
  }
  std::map<const Slot*, int> use_counts;
  for (int call = 0; call < 9; ++call) {
    model.acquire(pool, {.affinity = 1});
    ++use_counts[model.leases.front().get()];
    model.release(0);
  }
  EXPECT_EQ(use_counts.size(), 1U);
}

TEST(PoolScheduler, AFloodThatHoldsTheWholeBudgetYieldsASlotToAnotherPool) {
  PoolModel model(2);
  const UserPoolPtr flooded = model.add_pool("a", 2);
  const UserPoolPtr other = model.add_pool("b", 2);
  for (int call = 0; call < 1000; ++call) model.acquire(flooded, {.caller_key = 1});
  model.acquire(other, {.caller_key = 1});
  EXPECT_EQ(model.count_releases_until_served(other, 1), 1U);
}

TEST(PoolScheduler, PoolsThatHaveNeverConnectedTakeFourSlotsInTotal) {
  PoolModel model(10);
  const UserPoolPtr verified = model.add_pool("a", 2);
  verified->has_connected = true;
  for (int name = 0; name < 40; ++name) model.acquire(model.add_pool(std::to_string(name), 2), {.caller_key = 1});
  EXPECT_EQ(model.scheduler.get_open_count(), 4U);
  model.acquire(verified, {.caller_key = 1});
  EXPECT_EQ(model.count_releases_until_served(verified, 1), 0U);
}

TEST(PoolScheduler, TheQueueHasALimitForEachCallerAndInTotal) {
  PoolModel model(1);
  const UserPoolPtr pool = model.add_pool("a", 1);
  model.acquire(pool, {});
  for (std::size_t caller = 1; caller <= 5; ++caller) {
    std::size_t accepted_count = 0;
    for (int call = 0; call < 6000; ++call) accepted_count += model.acquire(pool, {.caller_key = caller}) ? 1 : 0;
    EXPECT_EQ(accepted_count, caller < 5 ? 5000U : 0U);
  }
  EXPECT_EQ(model.scheduler.get_waiter_count(), 20'000U);
}

}  // namespace
}  // namespace spindle::pg
