#include "config/setting_parsers.hpp"

#include <algorithm>
#include <format>

#include "base/ip_address.hpp"
#include "base/text.hpp"
#include "base/url.hpp"
#include "config/database_url.hpp"
#include "config/secrets.hpp"
#include "config/values.hpp"

namespace spindle::config::parsers {
namespace {

using OptionalString = std::optional<std::string>;

constexpr std::size_t max_name_bytes = 63;
constexpr std::size_t min_secret_bytes = 32;
/// PostgreSQL's limit on the size of a value.
constexpr std::int64_t max_value_bytes = 1LL << 30;

OptionalString accept_if(bool is_valid, std::string_view text) {
  return is_valid ? OptionalString(text) : std::nullopt;
}

/// `SET ROLE none` would select the service login itself.
OptionalString parse_role_name(std::string_view text) {
  return accept_if(text.size() <= max_name_bytes && text != "none", text);
}

OptionalString parse_database_host(std::string_view text) {
  const bool is_unix_socket = text.starts_with('/') || text.starts_with('@');
  return is_unix_socket ? OptionalString(text) : parse_host(text);
}

std::optional<ReadHost> parse_read_host(std::string_view text) {
  if (auto host = parse_host(text)) return ReadHost{.host = std::move(*host)};
  const std::size_t colon = text.rfind(':');
  auto host = parse_database_host(text.substr(0, colon));
  if (!host || host->empty()) return std::nullopt;
  if (colon == std::string_view::npos) return ReadHost{.host = std::move(*host)};
  const std::uint16_t port = parse_port(text.substr(colon + 1)).value_or(0);
  if (port == 0) return std::nullopt;
  return ReadHost{.host = std::move(*host), .port = port};
}

OptionalString parse_path_prefix(std::string_view text) {
  if (text.starts_with('/')) text.remove_prefix(1);
  if (text.ends_with('/')) text.remove_suffix(1);
  const auto is_allowed = [](std::string_view part) {
    constexpr std::string_view allowed = "abcdefghijklmnopqrstuvwxyz0123456789-_.";
    return !part.empty() && !part.starts_with('.') &&
           text::to_lower(part).find_first_not_of(allowed) == std::string::npos;
  };
  return accept_if(std::ranges::all_of(text::split(text, '/'), is_allowed), text);
}

template <class T>
SettingParser make_list_parser(Field<std::vector<T>> field, std::string_view expected_format,
                               std::optional<T> (*parse)(std::string_view)) {
  return make_parser(field, std::format("a comma-separated list of {}", expected_format),
                     [parse](std::string_view text) -> std::optional<std::vector<T>> {
                       std::vector<T> values;
                       for (const std::string& item : parse_list(text)) {
                         auto value = parse(item);
                         if (!value) return std::nullopt;
                         values.push_back(std::move(*value));
                       }
                       if (values.empty()) return std::nullopt;
                       return values;
                     });
}

}  // namespace

std::optional<std::string> parse_enum(std::string_view text, std::string_view allowed_values) {
  return accept_if(std::ranges::contains(text::split(allowed_values, ' '), text::to_lower(text)), text::to_lower(text));
}

SettingParser bind_boolean(Field<bool> field) { return make_parser(field, "true or false", parse_boolean); }

SettingParser bind_integer(Field<std::size_t> field, std::int64_t minimum, std::int64_t maximum) {
  return make_parser(field, std::format("an integer from {} to {}", minimum, maximum),
                     [minimum, maximum](std::string_view text) -> std::optional<std::size_t> {
                       const std::int64_t value = text::to_integer(text).value_or(-1);
                       if (value < minimum || value > maximum) return std::nullopt;
                       return value;
                     });
}

SettingParser bind_byte_count(Field<std::size_t> field) {
  SettingParser parser = bind_integer(field, 1, max_value_bytes);
  parser.expected_format += ", in bytes";
  return parser;
}

SettingParser bind_duration(Field<Duration> field, Duration minimum) {
  return make_parser(
      field, std::format("a duration{}, like 500ms, 30s, 5m or 1h30m", minimum > 0ms ? " greater than zero" : ""),
      [minimum](std::string_view text) {
        const auto value = parse_duration(text);
        return value && *value >= minimum ? value : std::nullopt;
      });
}

SettingParser bind_listen_port(Field<std::uint16_t> field) {
  return make_parser(field, "a port from 0 to 65535", parse_port);
}

SettingParser bind_ports(Field<std::vector<std::uint16_t>> field) {
  return make_list_parser<std::uint16_t>(field, "ports from 1 to 65535", [](std::string_view text) {
    return parse_port(text) == 0 ? std::nullopt : parse_port(text);
  });
}

SettingParser bind_validated_string(Field<std::string> field, std::string expected_format, Validator validator) {
  return make_parser(field, std::move(expected_format), validator);
}

SettingParser bind_list(Field<std::vector<std::string>> field, std::string_view expected_format, Validator validator) {
  return make_list_parser(field, expected_format, validator);
}

SettingParser bind_string(Field<std::string> field) {
  return bind_validated_string(field, "UTF-8 text",
                               [](std::string_view text) { return accept_if(text::is_utf8(text), text); });
}

SettingParser bind_database_url() {
  const auto store = [](std::string_view text, Settings& settings) {
    auto url = parse_database_url(text);
    if (!url) return false;
    settings.db_name = std::move(url->database);
    settings.db_password = std::move(url->password);
    settings.db_libpq_parameters = std::move(url->libpq_parameters);
    return true;
  };
  return {.expected_format = "a postgresql:// URL", .store = store, .is_secret = true};
}

SettingParser bind_audience_claim(Field<std::string> field) {
  return bind_validated_string(
      field, "a claim name other than iss, sub, exp, nbf, iat, db_role and db_name", [](std::string_view text) {
        return accept_if(text::is_utf8(text) && !parse_enum(text, "iss sub exp nbf iat db_role db_name"), text);
      });
}

SettingParser bind_database_hosts(Field<std::vector<std::string>> field) {
  return bind_list(field, "host names, addresses or socket directories, without ports", parse_database_host);
}

SettingParser bind_read_hosts(Field<std::vector<ReadHost>> field) {
  return make_list_parser(field, "hosts with optional ports, like replica1,replica2:5433", parse_read_host);
}

SettingParser bind_function_name(Field<std::string> field) {
  return bind_validated_string(field, "a name like schema.function, without parentheses",
                               [](std::string_view text) { return accept_if(is_function_name(text), text); });
}

SettingParser bind_sql_name(Field<std::string> field) {
  return bind_validated_string(field, "a name of at most 63 bytes",
                               [](std::string_view text) { return accept_if(text.size() <= max_name_bytes, text); });
}

SettingParser bind_role(Field<std::string> field) {
  return bind_validated_string(field, "a role name of at most 63 bytes, not none", parse_role_name);
}

SettingParser bind_roles(Field<std::vector<std::string>> field) {
  return bind_list(field, "role names of at most 63 bytes, not none", parse_role_name);
}

SettingParser bind_scopes(Field<std::vector<std::string>> field) {
  return bind_list(field, "OAuth scopes, without spaces or quotes", [](std::string_view text) {
    const auto is_allowed = [](char character) {
      return character > ' ' && character <= '~' && character != '"' && character != '\\';
    };
    return accept_if(std::ranges::all_of(text, is_allowed), text);
  });
}

SettingParser bind_api_prefix(Field<std::string> field) {
  return bind_validated_string(field, "a path like db or api/v1, of letters, digits, - _ and .", parse_path_prefix);
}

SettingParser bind_key_source(Field<std::string> field) {
  const auto store = [field](std::string_view text, Settings& settings) {
    // A file path appears in log messages. A URL does not, so it may contain a password.
    const bool is_valid =
        is_safe_key_source(text, settings.jwt_allow_http) && (Url::parse(text) || !contains_credentials(text));
    if (is_valid) settings.*field = text;
    return is_valid;
  };
  return {.expected_format = "an https URL, an http URL on loopback or with JWT_ALLOW_HTTP=true, or a file path",
          .store = store,
          .allows_credentials = true};
}

SettingParser bind_listen_address(Field<std::string> field) {
  return bind_validated_string(field, "an address and a port, like 127.0.0.1:9090 or :9090", [](std::string_view text) {
    return accept_if(parse_listen_address(text).has_value(), text);
  });
}

SettingParser bind_log_level(Field<std::string> field) {
  return bind_validated_string(field, "DEBUG, INFO, WARN or ERROR", [](std::string_view text) {
    return parse_enum(text::equal_ignoring_case(text, "warning") ? "warn" : text, "debug info warn error");
  });
}

SettingParser bind_networks(Field<std::vector<std::string>> field) {
  return bind_list(field, "IP addresses or networks like 10.0.0.0/8",
                   [](std::string_view text) { return accept_if(IpNetwork::parse(text).has_value(), text); });
}

SettingParser bind_origins(Field<std::vector<std::string>> field) {
  return bind_list(field, "origins like https://app.example.com, without a path; or *",
                   [](std::string_view text) { return text == "*" ? OptionalString(text) : parse_origin(text); });
}

SettingParser bind_pooler_mode(Field<std::string> field) {
  return bind_validated_string(field, "auto, session or transaction",
                               [](std::string_view text) { return parse_enum(text, "auto session transaction"); });
}

SettingParser bind_signing_secret(Field<std::string> field) {
  SettingParser parser =
      bind_validated_string(field, "at least 32 bytes long; `openssl rand -hex 32` generates one",
                            [](std::string_view text) { return accept_if(text.size() >= min_secret_bytes, text); });
  parser.is_secret = true;
  return parser;
}

SettingParser bind_ssl_mode(Field<std::string> field) {
  return bind_validated_string(
      field, "disable, allow, prefer, require, verify-ca or verify-full",
      [](std::string_view text) { return parse_enum(text, "disable allow prefer require verify-ca verify-full"); });
}

}  // namespace spindle::config::parsers
