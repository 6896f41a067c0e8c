#include "call/rate_limits/rate_limiter.hpp"

#include <algorithm>
#include <format>
#include <iterator>
#include <utility>

#include "async/low_priority.hpp"
#include "telemetry/metric_definitions.hpp"

namespace spindle::call {
namespace {

constexpr Duration max_rejection_delay = 50ms;

bool needs_admission(const PlannedCall& call) { return call.evaluation == nullptr && !call.is_counted; }

/// As in draft-ietf-httpapi-ratelimit-headers.
void write_rate_limit_headers(std::span<const LimitCheck> checks, std::int64_t now_seconds,
                              ResponseMetadata& metadata) {
  metadata.rate_limit.clear();
  metadata.rate_limit_policy.clear();
  for (const LimitCheck& check : checks) {
    const std::string_view separator = metadata.rate_limit.empty() ? "" : ", ";
    metadata.rate_limit_policy.append(separator).append(check.limit->policy);
    metadata.rate_limit += std::format(R"({}"{}";r={};t={})", separator, check.limit->id, check.remaining_calls,
                                       check.window.end - now_seconds);
    if (check.is_over_concurrency) metadata.rate_limit += std::format(R"(, "{}-concurrency";r=0)", check.limit->id);
  }
}

}  // namespace

bool RoleLimits::is_current(Instant now) const {
  // In this order: see DatabaseCatalog::record_version.
  return now - catalog->get_verified_at() < catalog::max_catalog_age && catalog->get_fingerprint() == fingerprint;
}

RoleLimitsPtr RateLimiter::find_limits(const auth::Identity& identity) {
  const std::scoped_lock lock(mutex_);
  assign_key(identity);
  const RoleLimitsPtr* const found = limits_by_role_.find(key_buffer_);
  return found == nullptr ? nullptr : *found;
}

RoleLimitsPtr RateLimiter::load_limits(const auth::Identity& identity, const CallPlan& plan) {
  const auto role_limits =
      std::make_shared<RoleLimits>(RoleLimits{.catalog = plan.source.catalog,
                                              .fingerprint = plan.source.catalog_version->fingerprint,
                                              .limits = parse_rate_limits(plan.description.rate_limits)});
  const std::scoped_lock lock(mutex_);
  std::shared_ptr<DatabaseUsage>& usage = usage_by_database_[identity.database];
  if (!usage) usage = std::make_shared<DatabaseUsage>(pool_, identity.database);
  role_limits->usage = usage;
  assign_key(identity);
  return limits_by_role_.put(key_buffer_, role_limits);
}

void RateLimiter::assign_key(const auth::Identity& identity) {
  key_buffer_.assign(identity.database).append(1, '\0').append(identity.role);
}

RateLimitGuard::~RateLimitGuard() {
  if (!held_slots_.empty()) usage_->release_slots(held_slots_);
}

bool RateLimitGuard::try_admit_call(PlannedCall& call) {
  if (call.plan->description.rate_limits.empty() || !needs_admission(call)) return true;
  const Instant now = Clock::now();
  const RoleLimitsPtr role_limits = limiter_.find_limits(call.get_identity());
  if (!role_limits || !role_limits->is_current(now)) return false;
  select_checks(call, call.plan->name, *role_limits);
  return checks_.empty() || (role_limits->usage->record_use(now) && try_count_call(call, *role_limits));
}

async::Task<Status> RateLimitGuard::admit_before_loading(PlannedCall& call) {
  RoleLimitsPtr role_limits = limiter_.find_limits(call.get_identity());
  if (!needs_admission(call) || !role_limits || !role_limits->is_current(Clock::now())) co_return Status{};
  co_return co_await admit_call(call, std::move(role_limits));
}

async::Task<Status> RateLimitGuard::admit_after_loading(PlannedCall& call) {
  if (call.plan->description.rate_limits.empty()) co_return Status{};
  RoleLimitsPtr role_limits = limiter_.load_limits(call.get_identity(), *call.plan);
  if (!needs_admission(call)) co_return Status{};
  co_return co_await admit_call(call, std::move(role_limits));
}

async::Task<Status> RateLimitGuard::admit_call(PlannedCall& call, RoleLimitsPtr role_limits) {
  const catalog::MethodName name = catalog::parse_method_name(call.call->method).value_or(catalog::MethodName{});
  const auto matches_call = [&name](const RateLimit& limit) { return limit.matches_method(name); };
  if (std::ranges::none_of(role_limits->limits, matches_call)) co_return Status{};
  co_await role_limits->usage->wait_until_loaded();
  select_checks(call, name, *role_limits);
  if (try_count_call(call, *role_limits)) co_return Status{};
  // The response is most of a rejection's cost, so other callers' work goes before it.
  if (!std::exchange(has_rejected_call_, true))
    co_await async::yield_with_low_priority(Clock::now() + max_rejection_delay);
  co_return std::unexpected(make_rejection(call));
}

void RateLimitGuard::select_checks(const PlannedCall& call, const catalog::MethodName& name,
                                   const RoleLimits& role_limits) {
  checks_.clear();
  checked_at_ = WallClock::now().time_since_epoch() / 1s;
  for (const RateLimit& limit : role_limits.limits) {
    if (!limit.matches_method(name)) continue;
    const std::int64_t window_end = ((checked_at_ / limit.period_seconds) + 1) * limit.period_seconds;
    checks_.push_back({.limit = &limit,
                       .key = limit.make_key(*call.context),
                       .window = {window_end, limit.id},
                       .is_already_counted = call.call->is_already_counted});
  }
}

bool RateLimitGuard::try_count_call(PlannedCall& call, const RoleLimits& role_limits) {
  if (!usage_) usage_ = role_limits.usage;
  const bool is_allowed = usage_->try_count_call(checks_, held_slots_);
  call.is_counted = is_allowed;
  if (ResponseMetadata* const metadata = call.context->response_metadata)
    write_rate_limit_headers(checks_, checked_at_, *metadata);
  return is_allowed;
}

Error RateLimitGuard::make_rejection(const PlannedCall& call) const {
  const auto get_wait_seconds = [this](const LimitCheck& check) -> std::int64_t {
    if (check.is_over_call_count) return check.window.end - checked_at_;
    return check.is_over_concurrency ? 1 : 0;
  };
  const LimitCheck& check = *std::ranges::max_element(checks_, {}, get_wait_seconds);
  const RateLimit& limit = *check.limit;
  const std::int64_t wait_seconds = get_wait_seconds(check);
  const std::string_view reason = check.is_over_call_count ? "call_count" : "max_concurrency";
  metrics::rate_limit_rejections.add({call.get_identity().database, limit.label, reason});
  const std::string quota = check.is_over_call_count
                                ? std::format("{} calls in {} s", limit.call_count, limit.period_seconds)
                                : std::format("{} concurrent requests", limit.max_concurrency);
  Error error{.code = ErrorCode::rate_limited,
              .message = std::format("Rate limit exceeded ({}); try again in {} s", quota, wait_seconds),
              .retry_after_seconds = static_cast<int>(wait_seconds),
              .debug = std::format("The {} of rate limit {} is reached ({})", reason, limit.label, quota)};
  // A call of a batch has no Retry-After header.
  error.data.emplace_back("retry_after", std::to_string(wait_seconds));
  return error;
}

}  // namespace spindle::call
