#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "base/lru_cache.hpp"
#include "call/call_plan.hpp"
#include "call/rate_limits/database_usage.hpp"

namespace spindle::call {

/// The rate limits of one role in one version of a catalog.
struct RoleLimits {
  /// Whether that version was verified recently enough for a change to take effect within a second.
  [[nodiscard]] bool is_current(Instant now) const;

  std::shared_ptr<catalog::DatabaseCatalog> catalog;
  std::int64_t fingerprint = 0;
  std::vector<RateLimit> limits;
  std::shared_ptr<DatabaseUsage> usage;
};

using RoleLimitsPtr = std::shared_ptr<const RoleLimits>;

/// Caches limits by role instead of by plan, so that they also apply to methods that have no cached plan. Thread-safe.
class RateLimiter {
 public:
  explicit RateLimiter(pg::Pool& pool) : pool_(pool) {}

  /// Returns null if none are cached. They need not be current.
  RoleLimitsPtr find_limits(const auth::Identity& identity);
  /// Returns the limits in the description of `plan`, and caches them.
  RoleLimitsPtr load_limits(const auth::Identity& identity, const CallPlan& plan);

 private:
  static constexpr std::size_t max_cached_roles = 10'000;

  void assign_key(const auth::Identity& identity);

  pg::Pool& pool_;
  std::mutex mutex_;
  std::string key_buffer_;
  LruCache<RoleLimitsPtr> limits_by_role_{max_cached_roles};
  /// Only databases that have had a limit.
  std::map<std::string, std::shared_ptr<DatabaseUsage>> usage_by_database_;
};

/// Counts each call of one request once, and holds the request's concurrency slots until it is destroyed.
class RateLimitGuard {
 public:
  explicit RateLimitGuard(RateLimiter& limiter) : limiter_(limiter) {}
  RateLimitGuard(const RateLimitGuard&) = delete;
  RateLimitGuard& operator=(const RateLimitGuard&) = delete;
  ~RateLimitGuard();

  /// For a call with a cached plan. If it returns false, the call needs the other two functions.
  bool try_admit_call(PlannedCall& call);
  /// Loading a plan takes a connection, so this applies the role's cached limits first, if they are current.
  async::Task<Status> admit_before_loading(PlannedCall& call);
  /// Applies the limits in the plan that has just been loaded.
  async::Task<Status> admit_after_loading(PlannedCall& call);

 private:
  async::Task<Status> admit_call(PlannedCall& call, RoleLimitsPtr role_limits);
  void select_checks(const PlannedCall& call, const catalog::MethodName& name, const RoleLimits& role_limits);
  bool try_count_call(PlannedCall& call, const RoleLimits& role_limits);
  [[nodiscard]] Error make_rejection(const PlannedCall& call) const;

  RateLimiter& limiter_;
  /// Those of the current call, and its time in seconds since the Unix epoch.
  std::vector<LimitCheck> checks_;
  std::int64_t checked_at_ = 0;
  bool has_rejected_call_ = false;
  std::vector<ConcurrencySlot> held_slots_;
  /// The owner of `held_slots_`.
  std::shared_ptr<DatabaseUsage> usage_;
};

}  // namespace spindle::call
