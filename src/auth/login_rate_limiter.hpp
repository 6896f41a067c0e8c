#pragma once

#include <array>
#include <string>
#include <utility>

#include "async/condition_variable.hpp"
#include "async/task.hpp"
#include "auth/login_attempt_counter.hpp"
#include "base/result.hpp"

namespace spindle::auth {

/// Enforces LOGIN_RATE_LIMIT and LOGIN_RATE_LIMIT_PER_IP. Thread-safe.
class LoginRateLimiter {
 public:
  /// Permission to verify one credential. On destruction it counts toward the limits, unless it was refunded.
  class Reservation {
   public:
    Reservation(LoginRateLimiter& limiter, const RateLimitKey& key) : limiter_(&limiter), key_(key) {}
    Reservation(Reservation&& other) noexcept
        : limiter_(std::exchange(other.limiter_, nullptr)), key_(other.key_), should_count_(other.should_count_) {}
    Reservation& operator=(Reservation&&) = delete;
    ~Reservation() {
      if (limiter_ != nullptr) limiter_->finish_attempt(key_, should_count_);
    }

    void refund_attempt() { should_count_ = false; }

   private:
    LoginRateLimiter* limiter_;
    RateLimitKey key_;
    bool should_count_ = true;
  };

  /// `attempt_name` is a plural noun for messages.
  LoginRateLimiter(const LoginLimitOptions& options, std::string attempt_name)
      : options_(options), attempt_name_(std::move(attempt_name)), counter_(options) {}

  /// Whether `reserve_attempt` would succeed without waiting.
  bool is_allowed(const RateLimitKey& key) {
    return counter_.peek(key, Clock::now()).kind == RateLimitDecision::Kind::allowed;
  }
  /// Waits while unfinished attempts have reserved the rest of a limit. Fails with ErrorCode::login_rate_limited, or
  /// with ErrorCode::unavailable if the wait times out.
  async::Task<Result<Reservation>> reserve_attempt(RateLimitKey key);

 private:
  void finish_attempt(const RateLimitKey& key, bool should_count);
  /// Returns the setting behind `decision` and its value, like "LOGIN_RATE_LIMIT=5".
  [[nodiscard]] std::string format_limit(const RateLimitDecision& decision) const;
  async::ConditionVariable& get_condition_variable(const RateLimitKey& key);

  LoginLimitOptions options_;
  std::string attempt_name_;
  LoginAttemptCounter counter_;
  /// Notified when an attempt finishes. Sharded by address.
  std::array<async::ConditionVariable, 64> attempt_finished_;
};

}  // namespace spindle::auth
