#include "config/conflicts.hpp"

#include <algorithm>
#include <initializer_list>
#include <utility>

#include "config/values.hpp"
#include "config/webauthn.hpp"

namespace spindle::config {

std::optional<std::string_view> find_setting_conflict(const Settings& settings) {
  const auto is_allowed = [&settings](const std::string& role) {
    return std::ranges::contains(settings.jwt_allowed_roles, role);
  };
  const bool has_provider = settings.has_identity_provider();
  const std::initializer_list<std::pair<bool, std::string_view>> conflicts = {
      {settings.db_port.size() != 1 && settings.db_port.size() != settings.db_host.size(),
       "DB_PORT must be one port, or one for each host in DB_HOST"},
      {settings.db_listen_port.size() != 1 && settings.db_listen_port.size() != settings.db_listen_host.size(),
       "DB_LISTEN_PORT must be one port, or one for each host in DB_LISTEN_HOST"},
      {settings.tls_cert_file.empty() != settings.tls_key_file.empty(),
       "TLS_CERT_FILE and TLS_KEY_FILE must be set together"},
      {has_provider && (settings.jwt_issuer.empty() || settings.jwt_audience.empty()),
       "An identity provider needs JWT_ISSUER and JWT_AUDIENCE, to reject tokens issued for other services"},
      {has_provider && settings.jwt_allowed_roles.empty(),
       "An identity provider needs JWT_DEFAULT_ROLE or JWT_ALLOWED_ROLES, to restrict the roles of its tokens"},
      {settings.uses_openid_discovery() &&
           (!parse_base_url(settings.jwt_issuer) || !is_safe_key_source(settings.jwt_issuer, settings.jwt_allow_http)),
       "For OpenID discovery, JWT_ISSUER must be an https URL without a query, or an http URL on loopback or with "
       "JWT_ALLOW_HTTP=true"},
      {settings.jwt_audience_claim != "aud" && settings.jwt_audience.empty(), "JWT_AUDIENCE_CLAIM needs JWT_AUDIENCE"},
      {!settings.jwt_provider_secret.empty() && settings.jwt_provider_secret == settings.jwt_secret,
       "JWT_PROVIDER_SECRET must differ from JWT_SECRET, whose tokens are not restricted to JWT_ALLOWED_ROLES"},
      {!settings.jwt_default_role.empty() && !is_allowed(settings.jwt_default_role),
       "JWT_DEFAULT_ROLE must be one of JWT_ALLOWED_ROLES"},
      {is_allowed(settings.db_user),
       "JWT_DEFAULT_ROLE and JWT_ALLOWED_ROLES must not name DB_USER: create a role for callers"},
      {settings.anon_role == settings.db_user, "ANON_ROLE must not be DB_USER: create a role for anonymous callers"},
      {!settings.db_login_function.empty() && settings.jwt_secret.empty(),
       "DB_LOGIN_FUNCTION needs JWT_SECRET, to sign tokens"},
      {!settings.webauthn_rp_id.empty() && settings.jwt_secret.empty(),
       "WEBAUTHN_RP_ID needs JWT_SECRET, to sign tokens"},
      {settings.webauthn_rp_id.empty() && !settings.webauthn_rp_origins.empty(),
       "WEBAUTHN_RP_ORIGINS needs WEBAUTHN_RP_ID"},
      {!are_origins_within_relying_party(settings),
       "Each host in WEBAUTHN_RP_ORIGINS must be WEBAUTHN_RP_ID or a subdomain of it"},
      {settings.webauthn_challenge_ttl < 30s || settings.webauthn_challenge_ttl > 10min,
       "WEBAUTHN_CHALLENGE_TTL must be from 30s to 10m"},
  };
  for (const auto& [is_violated, message] : conflicts) {
    if (is_violated) return message;
  }
  return std::nullopt;
}

}  // namespace spindle::config
