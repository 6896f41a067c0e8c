#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "auth/auth_options.hpp"
#include "auth/identity_cache.hpp"
#include "auth/jwt/jose.hpp"
#include "auth/jwt/jwks_cache.hpp"
#include "auth/role_status_cache.hpp"

namespace spindle::auth {

/// Verifies JWTs that are signed with JWT_SECRET or by an identity provider, and caches them. Thread-safe.
class JwtVerifier {
 public:
  JwtVerifier(const JwtOptions& options, pg::Pool& pool, RoleStatusCache& role_statuses);

  async::Task<Result<IdentityPtr>> verify(std::string_view database, std::string_view token);
  /// Refreshes the identity provider's keys until the event loop stops.
  async::Task<> maintain();

 private:
  enum class Signer : std::uint8_t { secret, provider };

  async::Task<Result<VerifiedCredential>> verify_uncached(std::string_view database, std::string_view token);
  [[nodiscard]] Result<VerifiedCredential> verify_hmac_token(std::string_view database, std::string_view token,
                                                             const Jws& jws) const;
  [[nodiscard]] Result<VerifiedCredential> check_claims(const Jws& jws, std::string_view database, Signer signer) const;
  /// Checks `exp` and `nbf`, and returns when the identity expires.
  [[nodiscard]] Result<WallTime> check_validity_period(json::View claims, WallTime now) const;
  [[nodiscard]] Status check_issuer_and_audience(json::View claims, std::string_view database, Signer signer) const;
  [[nodiscard]] Status check_database(json::View claims, std::string_view database, Signer signer) const;

  const JwtOptions* options_;
  pg::Pool* pool_;
  RoleStatusCache* role_statuses_;
  std::optional<Key> secret_key_;
  std::optional<Key> provider_secret_key_;
  JwksCache provider_keys_;
  IdentityCache cache_;
};

}  // namespace spindle::auth
