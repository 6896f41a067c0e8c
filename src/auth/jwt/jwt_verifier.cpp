#include "auth/jwt/jwt_verifier.hpp"

#include <algorithm>
#include <format>

#include "auth/claims.hpp"
#include "auth/errors.hpp"
#include "auth/jwt/provider_role.hpp"
#include "base/url.hpp"
#include "pg/pool/pool.hpp"

namespace spindle::auth {
namespace {

constexpr std::string_view invalid_signature_message = "The token's signature is not valid";
constexpr std::string_view expired_message = "The token has expired";
constexpr std::string_view revoked_message = "The token is revoked: its role has been dropped or can no longer log in";

std::unexpected<Error> reject_token(std::string_view message) {
  return std::unexpected(make_unauthenticated_error(std::string(message)));
}

Result<std::string> get_db_role_claim(json::View claims) {
  std::string role = claims["db_role"].as_string().value_or("");
  if (role.empty()) return reject_token("The token has no db_role claim");
  return role;
}

bool is_public_key_algorithm(std::string_view algorithm) {
  return algorithm.starts_with("RS") || algorithm.starts_with("PS") || algorithm.starts_with("ES") ||
         algorithm.starts_with("Ed");
}

bool has_audience(json::View audience, std::string_view expected) {
  const auto is_expected = [expected](json::View value) { return value.as_string() == expected; };
  return is_expected(audience) || std::ranges::any_of(audience.get_elements(), is_expected);
}

/// An MCP client requests a token whose audience is the endpoint's URL (RFC 8707). That URL must come from PUBLIC_URL:
/// with the Host header, a caller could make a token for another server match.
bool has_mcp_url_audience(json::View claims, std::string_view database, const JwtOptions& options) {
  return !options.api_base_url.empty() &&
         has_audience(claims["aud"], std::format("{}/{}/mcp", options.api_base_url, percent_encode(database)));
}

}  // namespace

JwtVerifier::JwtVerifier(const JwtOptions& options, pg::Pool& pool, RoleStatusCache& role_statuses)
    : options_(&options), pool_(&pool), role_statuses_(&role_statuses), provider_keys_(options) {
  if (!options.secret.empty()) secret_key_ = Key::from_secret(options.secret);
  if (!options.provider_secret.empty()) provider_secret_key_ = Key::from_provider_secret(options.provider_secret);
}

async::Task<> JwtVerifier::maintain() {
  if (provider_keys_.is_configured()) co_await provider_keys_.maintain();
}

async::Task<Result<IdentityPtr>> JwtVerifier::verify(std::string_view database, std::string_view token) {
  const std::string key = IdentityCache::make_key(database, token);
  auto credential = cache_.find(key, Instant());
  if (!credential ||
      (credential->key_set_version != 0 && credential->key_set_version != provider_keys_.get_version())) {
    auto verified = co_await verify_uncached(database, token);
    if (!verified) co_return std::unexpected(std::move(verified.error()));
    cache_.put(key, *verified);
    credential = std::move(*verified);
  }
  if (credential->role_binding) {
    const std::string& role = credential->identity->role;
    const auto status = co_await role_statuses_->get_status(database, role);
    if (!status) co_return std::unexpected(status.error());
    if (!credential->role_binding->matches(*status))
      co_return std::unexpected(make_expired_credential_error(std::string(revoked_message)));
    if (auto allowed = check_role_allowed(role, *status); !allowed)
      co_return std::unexpected(std::move(allowed.error()));
  }
  co_return std::move(credential->identity);
}

async::Task<Result<VerifiedCredential>> JwtVerifier::verify_uncached(std::string_view database,
                                                                     std::string_view token) {
  const auto jws = Jws::decode(token);
  if (!jws) co_return reject_token("The token is not a well-formed JWT");

  if (jws->algorithm.starts_with("HS")) co_return verify_hmac_token(database, token, *jws);
  if (!is_public_key_algorithm(jws->algorithm))
    co_return reject_token("The token's algorithm is not HS*, RS*, PS*, ES* or EdDSA");
  if (!provider_keys_.is_configured())
    co_return reject_token(
        "The token cannot be verified because neither JWT_JWKS_URL nor OpenID discovery is configured");

  const auto key_set = co_await provider_keys_.get_key_set(jws->key_id);
  if (!key_set) co_return std::unexpected(key_set.error());
  const auto is_signing_key = [&](const Key& key) {
    return (!jws->key_id || key.get_id() == jws->key_id) && key.verify_signature(token, *jws);
  };
  if (std::ranges::none_of((*key_set)->keys, is_signing_key)) co_return reject_token(invalid_signature_message);
  auto credential = check_claims(*jws, database, Signer::provider);
  if (credential) credential->key_set_version = (*key_set)->version;
  co_return credential;
}

Result<VerifiedCredential> JwtVerifier::verify_hmac_token(std::string_view database, std::string_view token,
                                                          const Jws& jws) const {
  if (!secret_key_ && !provider_secret_key_)
    return reject_token("The token cannot be verified because JWT_SECRET is not set");
  if (secret_key_ && secret_key_->verify_signature(token, jws)) return check_claims(jws, database, Signer::secret);
  if (!provider_secret_key_ || !provider_secret_key_->verify_signature(token, jws))
    return reject_token(invalid_signature_message);
  // Supabase signs its API keys, one of which is public, with the same secret. They identify no user.
  if (json::View::from_trusted(jws.payload)["sub"].as_string().value_or("").empty())
    return reject_token("The token has no sub claim, which JWT_PROVIDER_SECRET requires");
  return check_claims(jws, database, Signer::provider);
}

Result<VerifiedCredential> JwtVerifier::check_claims(const Jws& jws, std::string_view database, Signer signer) const {
  const auto claims = json::View::from_trusted(jws.payload);
  const auto expires = check_validity_period(claims, WallClock::now());
  if (!expires) return std::unexpected(expires.error());
  if (auto valid = check_issuer_and_audience(claims, database, signer); !valid)
    return std::unexpected(std::move(valid.error()));
  if (auto valid = check_database(claims, database, signer); !valid) return std::unexpected(std::move(valid.error()));
  auto role = signer == Signer::provider ? select_provider_role(claims, *options_) : get_db_role_claim(claims);
  if (!role) return std::unexpected(std::move(role.error()));
  if (auto valid = validate_token_role(*role, options_->service_user); !valid)
    return std::unexpected(std::move(valid.error()));

  const auto role_binding = signer == Signer::secret ? jws.role_binding : std::nullopt;
  Identity identity{.credential = Credential::jwt,
                    .database = std::string(database),
                    .role = std::move(*role),
                    .login = pool_->service(database),
                    .expires = *expires,
                    .is_from_provider = signer == Signer::provider};
  if (role_binding) identity.signed_in_at = claims["iat"].as_double().transform(to_wall_time);
  return VerifiedCredential{.identity = make_identity(std::move(identity), claims), .role_binding = role_binding};
}

Result<WallTime> JwtVerifier::check_validity_period(json::View claims, WallTime now) const {
  const auto exp = claims["exp"].as_double();
  if (!exp) return reject_token("The token has no exp claim in seconds since the Unix epoch");
  const double leeway = std::chrono::duration<double>(options_->leeway).count();
  if (now >= to_wall_time(*exp + leeway))
    return std::unexpected(make_expired_credential_error(std::string(expired_message)));
  if (const json::View nbf_claim = claims["nbf"]) {
    const auto nbf = nbf_claim.as_double();
    if (!nbf || now < to_wall_time(*nbf - leeway)) return reject_token("The token is not valid yet (nbf)");
  }
  // The leeway applies only to a token that is already past `exp`, so that an open stream ends at `exp`.
  return now < to_wall_time(*exp) ? to_wall_time(*exp) : to_wall_time(*exp + leeway);
}

Status JwtVerifier::check_issuer_and_audience(json::View claims, std::string_view database, Signer signer) const {
  if (!options_->issuer.empty() && claims["iss"].as_string() != options_->issuer) {
    return reject_token("The token's iss claim does not match JWT_ISSUER");
  }
  if (!options_->audience.empty() && !has_audience(claims[options_->audience_claim], options_->audience) &&
      !(signer == Signer::provider && has_mcp_url_audience(claims, database, *options_))) {
    return reject_token(std::format("The token's {} claim does not contain JWT_AUDIENCE", options_->audience_claim));
  }
  return {};
}

Status JwtVerifier::check_database(json::View claims, std::string_view database, Signer signer) const {
  const json::View db_name = claims["db_name"];
  if (!db_name && signer == Signer::provider) {
    if (!database.empty() && options_->database == database) return {};
    return reject_token("The token has no db_name claim, and JWT_DATABASE does not match this database");
  }
  if (db_name.as_string() != database) return reject_token("The token's db_name claim does not match this database");
  return {};
}

}  // namespace spindle::auth
