#pragma once

#include <mutex>
#include <string>
#include <string_view>

#include "async/task.hpp"
#include "auth/identity.hpp"
#include "auth/login_rate_limiter.hpp"
#include "base/lru_cache.hpp"

namespace spindle::pg {
class Pool;
}

namespace spindle::auth {

/// The call that a token from `pgarachne.create_link` stands for.
struct Link {
  IdentityPtr creator;
  std::string method;
  std::string params;
  bool is_file = false;
};

/// Looks up link tokens. Each lookup is a query, so a revocation takes effect at once, and unknown tokens are limited
/// by LOGIN_RATE_LIMIT_PER_IP. They have their own counters, so that expired links do not block a sign-in. Thread-safe.
class LinkVerifier {
 public:
  LinkVerifier(const LoginLimitOptions& limits, pg::Pool& pool)
      : pool_(&pool), rate_limiter_(limits, "unknown links") {}

  /// Fails with ErrorCode::not_found for an unknown token or database.
  async::Task<Result<Link>> verify(std::string_view database, std::string_view token, std::string_view client_address);

 private:
  static constexpr std::size_t max_verified_tokens = 8192;

  async::Task<Result<Link>> query_link(std::string_view database, std::string_view token_hash);
  bool was_verified(std::string_view key);
  void record_result(const std::string& key, const Result<Link>& link);

  pg::Pool* pool_;
  LoginRateLimiter rate_limiter_;
  std::mutex mutex_;
  /// The tokens that were valid at their last lookup, by hash and database. The limit does not apply to them.
  LruCache<bool> verified_tokens_{max_verified_tokens};
};

}  // namespace spindle::auth
