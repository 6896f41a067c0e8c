#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "base/time.hpp"

namespace spindle::config {

struct ReadHost {
  std::string host;
  /// Zero means the first DB_PORT.
  std::uint16_t port = 0;
};

using KeyValueList = std::vector<std::pair<std::string, std::string>>;

/// The effective settings. Names, defaults and formats are defined in table.cpp. An empty string means disabled.
struct Settings {
  std::vector<std::string> db_host;
  /// One port for all hosts, or one per host.
  std::vector<std::uint16_t> db_port;
  std::string db_user;
  std::string db_sslmode;
  std::string db_sslrootcert;
  std::string db_sslcert;
  std::string db_sslkey;
  /// The parts of DATABASE_URL that have no setting of their own.
  std::string db_name;
  std::string db_password;
  std::map<std::string, std::string> db_libpq_parameters;
  std::size_t db_max_open_conns = 0;
  std::size_t db_max_idle_conns = 0;
  std::size_t db_max_total_conns = 0;
  Duration db_conn_max_lifetime{};
  Duration db_conn_max_idle_time{};
  Duration db_pool_timeout{};
  /// "auto", "session" or "transaction".
  std::string db_pooler_mode;
  std::size_t direct_pool_limit = 0;
  bool db_read_batching = false;
  std::string db_pre_request;
  std::vector<std::string> db_listen_host;
  std::vector<std::uint16_t> db_listen_port;
  std::vector<ReadHost> db_read_hosts;
  std::string db_login_function;

  std::string http_host;
  std::uint16_t http_port = 0;
  /// Without a leading or trailing slash.
  std::string api_prefix;
  /// Without a trailing slash.
  std::string public_url;
  /// The path of `public_url`, or empty.
  std::string public_path;
  std::string tls_cert_file;
  std::string tls_key_file;
  std::size_t workers = 0;
  std::string static_files_path;
  std::string static_fallback_file;
  bool explorer_enabled = false;
  bool metrics_enabled = false;
  std::string metrics_listen_addr;
  std::string log_level;
  std::string log_output;
  std::string pid_file;
  Duration shutdown_timeout{};

  /// Lowercase, without duplicates.
  std::vector<std::string> request_headers;
  std::string access_log;
  Duration slow_call_threshold{};
  /// The full URL, with its path.
  std::string otlp_traces_url;
  KeyValueList otlp_headers;
  std::string otlp_protocol;
  std::size_t otlp_timeout_ms = 0;
  std::string otel_service_name;
  KeyValueList otel_resource_attributes;
  std::string otel_sampler;
  double otel_sampler_ratio = 1;
  std::size_t otel_schedule_delay_ms = 0;
  std::size_t otel_max_queue_size = 0;
  std::string otel_traces_exporter;
  bool otel_sdk_disabled = false;

  bool basic_auth = false;
  std::string jwt_secret;
  std::size_t jwt_expiry_hours = 0;
  std::string jwt_issuer;
  std::string jwt_audience;
  std::string jwt_audience_claim;
  Duration jwt_leeway{};
  bool jwt_allow_http = false;
  std::string jwt_jwks_url;
  std::string jwt_provider_secret;
  std::string jwt_role_claim;
  std::string jwt_default_role;
  std::string jwt_database;
  std::vector<std::string> jwt_allowed_roles;
  std::vector<std::string> mcp_oauth_scopes;
  std::string anon_role;
  std::size_t login_rate_limit = 0;
  std::size_t login_rate_limit_per_ip = 0;
  Duration login_rate_window{};
  Duration session_idle_timeout{};
  Duration session_max_age{};
  std::string webauthn_rp_id;
  std::string webauthn_rp_display_name;
  std::vector<std::string> webauthn_rp_origins;
  Duration webauthn_challenge_ttl{};
  /// Validated IP addresses and CIDR ranges.
  std::vector<std::string> trusted_proxies;
  /// Normalized origins (lowercase, no trailing slash), or "*".
  std::vector<std::string> allowed_origins;

  Duration call_timeout{};
  std::size_t max_request_bytes = 0;
  std::size_t max_response_bytes = 0;
  std::size_t batch_max_calls = 0;
  std::size_t file_max_bytes = 0;
  std::size_t file_max_entries = 0;
  std::size_t upload_max_bytes = 0;
  std::size_t sse_max_channels = 0;
  std::size_t sse_max_clients = 0;
  std::size_t sse_client_buffer = 0;
  Duration sse_send_timeout{};
  Duration sse_heartbeat{};
  Duration sse_idle_timeout{};
  Duration live_refresh_interval{};
  std::size_t live_max_subscriptions = 0;
  Duration event_retention{};
  bool sql_error_detail = false;
  bool mcp_sql_error_detail = false;
  bool mcp_table_resources = false;
  Duration idempotency_retention{};

  /// Whether the provider's keys are located by OpenID discovery. JWT_ISSUER alone does not enable it, because that
  /// setting also applies to tokens signed with JWT_SECRET.
  [[nodiscard]] bool uses_openid_discovery() const {
    return jwt_issuer.contains("://") && !jwt_allowed_roles.empty() && jwt_jwks_url.empty() &&
           jwt_provider_secret.empty();
  }

  [[nodiscard]] bool has_identity_provider() const {
    return !jwt_jwks_url.empty() || !jwt_provider_secret.empty() || uses_openid_discovery();
  }

  /// Returns the limit, in bytes, on the total size of buffered call results.
  [[nodiscard]] std::uint64_t get_result_memory_limit() const {
    return std::min<std::uint64_t>(max_response_bytes, 1ULL << 60U) * 8;
  }
};

/// Returns the default value of every setting.
Settings make_default_settings();

}  // namespace spindle::config
