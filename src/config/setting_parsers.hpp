#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "config/table.hpp"

/// Each function returns a SettingParser for one value format, bound to the Settings member `field`.
namespace spindle::config::parsers {

template <class T>
using Field = T Settings::*;

/// Returns the normalized value, or nullopt if `text` is invalid.
using Validator = std::optional<std::string> (*)(std::string_view text);

/// Returns `text` in lower case if that is one of `allowed_values`, which are separated by spaces.
std::optional<std::string> parse_enum(std::string_view text, std::string_view allowed_values);

/// `parse` returns the value to store in `field`, or nullopt if its argument is invalid.
template <class T, class Parse>
SettingParser make_parser(Field<T> field, std::string expected_format, Parse parse) {
  return {std::move(expected_format), [field, parse](std::string_view text, Settings& settings) {
            auto value = parse(text);
            if (value) settings.*field = std::move(*value);
            return value.has_value();
          }};
}

SettingParser bind_boolean(Field<bool> field);
SettingParser bind_integer(Field<std::size_t> field, std::int64_t minimum, std::int64_t maximum = 1'000'000);
SettingParser bind_byte_count(Field<std::size_t> field);
SettingParser bind_duration(Field<Duration> field, Duration minimum = 1ms);
SettingParser bind_listen_port(Field<std::uint16_t> field);
SettingParser bind_ports(Field<std::vector<std::uint16_t>> field);
SettingParser bind_string(Field<std::string> field);
SettingParser bind_validated_string(Field<std::string> field, std::string expected_format, Validator validator);
SettingParser bind_list(Field<std::vector<std::string>> field, std::string_view expected_format, Validator validator);

/// Stores only the parts that have no DB_* setting. `read_settings` applies the others.
SettingParser bind_database_url();
SettingParser bind_audience_claim(Field<std::string> field);
SettingParser bind_database_hosts(Field<std::vector<std::string>> field);
SettingParser bind_read_hosts(Field<std::vector<ReadHost>> field);
SettingParser bind_function_name(Field<std::string> field);
SettingParser bind_sql_name(Field<std::string> field);
SettingParser bind_role(Field<std::string> field);
SettingParser bind_roles(Field<std::vector<std::string>> field);
SettingParser bind_scopes(Field<std::vector<std::string>> field);
SettingParser bind_api_prefix(Field<std::string> field);
SettingParser bind_key_source(Field<std::string> field);
SettingParser bind_listen_address(Field<std::string> field);
SettingParser bind_log_level(Field<std::string> field);
SettingParser bind_networks(Field<std::vector<std::string>> field);
SettingParser bind_origins(Field<std::vector<std::string>> field);
SettingParser bind_pooler_mode(Field<std::string> field);
SettingParser bind_signing_secret(Field<std::string> field);
SettingParser bind_ssl_mode(Field<std::string> field);

}  // namespace spindle::config::parsers
