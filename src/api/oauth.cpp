#include "api/oauth.hpp"

#include <format>

#include "auth/credentials.hpp"
#include "base/text.hpp"
#include "base/url.hpp"
#include "json/writer.hpp"

namespace spindle::api {
namespace {

constexpr std::string_view metadata_path = "/.well-known/oauth-protected-resource";
constexpr std::string_view mcp_suffix = "/mcp";

std::string_view strip_trailing_slash(std::string_view path) {
  return path.substr(0, path.size() - path.ends_with('/'));
}

/// Returns NAME from "/db/NAME/mcp". The path may start with the path of PUBLIC_URL, which clients include when they
/// derive the metadata URL from the MCP URL.
std::optional<std::string> parse_database_name(std::string_view path, const config::Settings& settings) {
  if (!path.ends_with(mcp_suffix)) return std::nullopt;
  path.remove_suffix(mcp_suffix.size());
  const std::size_t name_offset = path.rfind('/') + 1;
  const std::string prefix = std::format("/{}/", settings.api_prefix);
  const std::string& public_path = settings.public_path;
  const std::string_view path_prefix = path.substr(0, name_offset);
  if (name_offset == path.size() || (path_prefix != prefix && path_prefix != public_path + prefix)) return std::nullopt;
  return percent_decode(path.substr(name_offset));
}

}  // namespace

async::Task<> serve_resource_metadata(Exchange& exchange) {
  const config::Settings& settings = exchange.services.settings;
  if (!settings.has_identity_provider()) {
    co_return co_await exchange.send_error(
        {ErrorCode::not_found, "No identity provider is configured (see JWT_ISSUER and JWT_JWKS_URL)"});
  }
  // The name is not looked up, so the response does not reveal which databases exist.
  auto database =
      parse_database_name(strip_trailing_slash(exchange.request.path).substr(metadata_path.size()), settings);
  if (!database) {
    co_return co_await exchange.send_error(
        {ErrorCode::not_found, std::format("Not found. The metadata is at {}{}/{}/{{database}}/mcp",
                                           settings.public_url, metadata_path, settings.api_prefix)});
  }
  exchange.database = std::move(*database);
  json::Writer out;
  out.begin_object();
  out.key("resource").string(text::concat({exchange.get_public_url(), exchange.get_database_path(), mcp_suffix}));
  out.key("authorization_servers").begin_array().string(settings.jwt_issuer).end_array();
  out.key("bearer_methods_supported").begin_array().string("header").end_array();
  if (!settings.mcp_oauth_scopes.empty()) {
    out.key("scopes_supported").begin_array();
    for (const std::string& scope : settings.mcp_oauth_scopes) out.string(scope);
    out.end_array();
  }
  const std::string body = out.end_object().take();
  co_await exchange.send_json(200, body);
}

std::string make_auth_challenge(const Exchange& exchange, int status) {
  using Kind = auth::Credentials::Kind;
  const Kind credential_kind =
      auth::parse_authorization(exchange.request.get_header("Authorization").value_or("")).kind;
  std::string challenge = R"(Bearer realm="pgspindle")";
  if (credential_kind == Kind::jwt || credential_kind == Kind::api_token) {
    challenge += status == 403 ? R"(, error="insufficient_scope")" : R"(, error="invalid_token")";
  }
  const config::Settings& settings = exchange.services.settings;
  if (!settings.has_identity_provider() || !strip_trailing_slash(exchange.request.path).ends_with(mcp_suffix))
    return challenge;
  challenge += std::format(R"(, resource_metadata="{}{}{}{}")", exchange.get_public_url(), metadata_path,
                           exchange.get_database_path(), mcp_suffix);
  std::string scopes;
  for (const std::string& scope : settings.mcp_oauth_scopes) scopes += (scopes.empty() ? "" : " ") + scope;
  return scopes.empty() ? challenge : std::format(R"({}, scope="{}")", challenge, scopes);
}

}  // namespace spindle::api
