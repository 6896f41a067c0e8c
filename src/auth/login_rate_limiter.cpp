#include "auth/login_rate_limiter.hpp"

#include <format>

#include "telemetry/log.hpp"

namespace spindle::auth {

async::Task<Result<LoginRateLimiter::Reservation>> LoginRateLimiter::reserve_attempt(RateLimitKey key) {
  // An overflow counter can be reserved from another address, whose attempt notifies another shard.
  constexpr Duration poll_interval = 250ms;
  async::ConditionVariable& attempt_finished = get_condition_variable(key);
  const Instant deadline = Clock::now() + options_.wait_timeout;
  for (Instant now = Clock::now(); now < deadline; now = Clock::now()) {
    const std::uint64_t generation = attempt_finished.get_generation();
    const RateLimitDecision decision = counter_.reserve_attempt(key, now);
    if (decision.kind == RateLimitDecision::Kind::allowed) co_return Reservation(*this, key);
    if (decision.kind == RateLimitDecision::Kind::exhausted) {
      const int seconds = static_cast<int>(std::chrono::ceil<std::chrono::seconds>(decision.reset_at - now).count());
      co_return std::unexpected(Error{
          .code = ErrorCode::login_rate_limited,
          .message = std::format("Too many {} ({}): try again in {} s", attempt_name_, format_limit(decision), seconds),
          .retry_after_seconds = seconds});
    }
    co_await attempt_finished.wait(generation, now + poll_interval);
  }
  co_return std::unexpected(
      Error{.code = ErrorCode::unavailable,
            .message = std::format("Timed out waiting for earlier {} from this IP address", attempt_name_),
            .retry_after_seconds = 1});
}

void LoginRateLimiter::finish_attempt(const RateLimitKey& key, bool should_count) {
  const RateLimitDecision decision = counter_.finish_attempt(key, should_count, Clock::now());
  // Once per window, since no attempt is reserved after this one. The user name is omitted: it may be a mistyped
  // password.
  if (should_count && decision.kind == RateLimitDecision::Kind::exhausted) {
    log::warn("Login rate limit reached",
              {{"client_address", key.address}, {"limit", format_limit(decision)}, {"counted", attempt_name_}});
  }
  get_condition_variable(key).notify_all();
}

std::string LoginRateLimiter::format_limit(const RateLimitDecision& decision) const {
  return decision.is_per_user ? std::format("LOGIN_RATE_LIMIT={}", options_.per_user)
                              : std::format("LOGIN_RATE_LIMIT_PER_IP={}", options_.per_address);
}

async::ConditionVariable& LoginRateLimiter::get_condition_variable(const RateLimitKey& key) {
  return attempt_finished_.at(counter_.hash_address(key.address) % attempt_finished_.size());
}

}  // namespace spindle::auth
