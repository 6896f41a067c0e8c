#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "async/condition_variable.hpp"
#include "call/rate_limits/call_counters.hpp"
#include "call/rate_limits/rate_limit.hpp"
#include "pg/pool/pool.hpp"

namespace spindle::call {

/// The input and the result of checking one call against one limit.
struct LimitCheck {
  const RateLimit* limit = nullptr;
  std::int64_t key = 0;
  WindowId window;
  /// Only the concurrency limit applies.
  bool is_already_counted = false;
  // DatabaseUsage::try_count_call sets the following.
  std::int64_t remaining_calls = 0;
  bool is_over_call_count = false;
  bool is_over_concurrency = false;
};

/// A limit's id and a key.
using ConcurrencySlot = std::pair<std::int64_t, std::int64_t>;

/// The calls and running requests under the rate limits of one database. While calls are being counted, a background
/// task exchanges the counts with other gateways through PostgreSQL. Thread-safe.
class DatabaseUsage : public std::enable_shared_from_this<DatabaseUsage> {
 public:
  DatabaseUsage(pg::Pool& pool, std::string database) : pool_(pool), database_(std::move(database)) {}

  /// Starts or prolongs the exchange. Returns false while it is still loading what was missed since it last ran.
  bool record_use(Instant now);
  /// Completes once `record_use` returns true, which takes at most a second.
  async::Task<> wait_until_loaded();

  /// Counts the call under all of `checks`, or returns false and counts it under none. `held_slots` are the slots of
  /// the call's request, which needs only one for all its calls.
  bool try_count_call(std::span<LimitCheck> checks, std::vector<ConcurrencySlot>& held_slots);
  void release_slots(std::span<const ConcurrencySlot> slots);

 private:
  /// Requires the mutex.
  bool evaluate_checks(std::span<LimitCheck> checks, std::span<const ConcurrencySlot> held_slots) const;
  static async::Task<> exchange_while_in_use(std::shared_ptr<DatabaseUsage> usage);
  /// Returns whether more totals are waiting.
  async::Task<Result<bool>> exchange_counts();
  void remove_ended_windows();
  void finish_loading();
  bool stop_if_idle();

  pg::Pool& pool_;
  const std::string database_;
  async::ConditionVariable loaded_;
  // Only the background task uses these three.
  std::int64_t known_revision_ = 0;
  std::size_t published_key_count_ = 0;
  bool is_failing_ = false;

  std::mutex mutex_;
  CallCounters counters_;
  std::map<ConcurrencySlot, std::int64_t> running_requests_;
  bool is_exchanging_ = false;
  Instant used_at_;
  Instant loading_deadline_;
};

}  // namespace spindle::call
