#include "config/load.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <format>
#include <thread>
#include <utility>

#include "base/printable.hpp"
#include "base/text.hpp"
#include "base/text_file.hpp"
#include "base/url.hpp"
#include "config/conflicts.hpp"
#include "config/database_url.hpp"
#include "config/secrets.hpp"
#include "config/suggestion.hpp"
#include "config/table.hpp"
#include "config/webauthn.hpp"

namespace spindle::config {
namespace {

constexpr std::size_t max_file_bytes = std::size_t{1024} * 1024;

Error make_settings_error(std::string message) { return {ErrorCode::invalid_request, std::move(message)}; }

/// The last assignment to each setting in the file.
using FileAssignments = std::map<std::string, Assignment, std::less<>>;

std::string format_location(const LoadedSettings& loaded, const Assignment& assignment) {
  return std::format("{}:{}: ", loaded.file, assignment.line);
}

Result<FileAssignments> read_settings_file(const Environment& environment, LoadedSettings& loaded) {
  if (contains_credentials(loaded.file)) {
    return std::unexpected(
        make_settings_error("--config must be a file path; the value is not shown because it contains credentials"));
  }
  auto content = read_text_file(loaded.file, max_file_bytes);
  if (!content) return std::unexpected(content.error());
  auto assignments = parse_dotenv(*content, environment);
  if (!assignments)
    return std::unexpected(make_settings_error(std::format("{}:{}", loaded.file, assignments.error().message)));

  FileAssignments known;
  for (const Assignment& assignment : *assignments) {
    const std::string& name = assignment.name;
    if (std::ranges::contains(get_setting_definitions(), name, &Setting::name)) {
      if (known.contains(name) && known[name].value != assignment.value) {
        loaded.warnings.push_back(std::format("{}{} is also set on line {}; the last value is used",
                                              format_location(loaded, assignment), name, known[name].line));
      }
      known[name] = assignment;
    } else if (const auto suggestion = suggest_setting_name(name)) {
      loaded.warnings.push_back(std::format("{}Unknown setting {} ignored; did you mean {}?",
                                            format_location(loaded, assignment), name, *suggestion));
    } else if (name.starts_with("PG")) {
      loaded.libpq_variables[name] = assignment.value;
    }
  }
  return known;
}

struct RawValue {
  std::string text;
  /// The prefix for error messages. Empty unless the value is from the file.
  std::string location;
};

RawValue find_raw_value(const std::string& name, const SettingOverrides& overrides, const Environment& environment,
                        const FileAssignments& from_file, const LoadedSettings& loaded) {
  if (overrides.fixed.contains(name)) return {.text = overrides.fixed.at(name)};
  if (auto inherited = environment(name)) return {.text = std::move(*inherited)};
  if (from_file.contains(name)) return {from_file.at(name).value, format_location(loaded, from_file.at(name))};
  return {};
}

/// Returns the values that no error message may include, even if another setting has been given one of them by mistake.
std::vector<std::string> collect_secrets(const Environment& environment, const FileAssignments& from_file,
                                         const LoadedSettings& loaded) {
  std::vector<std::string> secrets = {environment("PGPASSWORD").value_or("")};
  if (loaded.libpq_variables.contains("PGPASSWORD")) secrets.push_back(loaded.libpq_variables.at("PGPASSWORD"));
  for (const Setting& setting : get_setting_definitions()) {
    if (!setting.parser.is_secret) continue;
    const std::string name(setting.name);
    secrets.push_back(environment(name).value_or(""));
    if (from_file.contains(name)) secrets.push_back(from_file.at(name).value);
  }
  std::erase(secrets, "");
  return secrets;
}

/// The error message omits the value unless it is known to be safe to print.
Status store_value(const Setting& setting, std::string_view raw_value, std::string_view location,
                   const std::vector<std::string>& secrets, Settings& settings) {
  const SettingParser& parser = setting.parser;
  // A secret is shared byte for byte with other services, so it is not trimmed.
  const std::string_view value = parser.is_secret ? raw_value : text::trim(raw_value);
  if (value.empty()) return Status{};
  const bool has_misplaced_credentials = !parser.is_secret && !parser.allows_credentials && contains_credentials(value);
  if (!has_misplaced_credentials && parser.store(value, settings)) return Status{};

  const auto is_in_value = [value](const std::string& secret) { return value.contains(secret); };
  std::string problem;
  if (has_misplaced_credentials) {
    problem = std::format("must not contain a password or an inline key (value not shown); it must be {}",
                          parser.expected_format);
  } else if (parser.is_secret) {
    problem = std::format("must be {}", parser.expected_format);
  } else if (is_safe_to_print(value) && std::ranges::none_of(secrets, is_in_value)) {
    problem = std::format("is \"{}\", but must be {}", text::to_printable(value), parser.expected_format);
  } else {
    problem = std::format("must be {} (value not shown: it may contain a secret)", parser.expected_format);
  }
  return std::unexpected(make_settings_error(std::format("{}{} {}", location, setting.name, problem)));
}

/// Sentinel for a setting whose valid values include zero.
constexpr std::size_t unset = SIZE_MAX;

Settings make_table_defaults() {
  Settings settings;
  settings.workers = std::clamp(std::thread::hardware_concurrency(), 1U, 8U);
  settings.login_rate_limit_per_ip = unset;
  for (const Setting& setting : get_setting_definitions()) {
    if (!setting.default_value.empty()) setting.parser.store(setting.default_value, settings);
  }
  return settings;
}

void apply_derived_defaults(Settings& settings) {
  // Anyone can obtain a certificate from a public CA, so only the host name identifies the server.
  if (settings.db_sslrootcert == "system" && settings.db_sslmode != "disable") settings.db_sslmode = "verify-full";
  if (settings.db_listen_host.empty()) settings.db_listen_host = settings.db_host;
  if (settings.db_listen_port.empty()) settings.db_listen_port = settings.db_port;
  if (settings.login_rate_limit_per_ip == unset) settings.login_rate_limit_per_ip = 5 * settings.login_rate_limit;
  settings.public_path = Url::parse(settings.public_url).value_or(Url{}).path;
  apply_webauthn_defaults(settings);
  if (settings.jwt_allowed_roles.empty() && !settings.jwt_default_role.empty()) {
    settings.jwt_allowed_roles = {settings.jwt_default_role};
  }
}

/// Without DB_SSLMODE, a PGSSLMODE that verifies the server applies. A weaker one, meant for psql, does not.
void apply_libpq_sslmode(const Environment& environment, LoadedSettings& loaded) {
  if (std::ranges::contains(loaded.explicit_names, std::string_view("DB_SSLMODE"))) return;
  const auto in_file = loaded.libpq_variables.find("PGSSLMODE");
  const std::string mode =
      environment("PGSSLMODE").value_or(in_file == loaded.libpq_variables.end() ? "" : in_file->second);
  if (mode == "verify-ca" || mode == "verify-full") loaded.settings.db_sslmode = mode;
}

/// Secrets are not trimmed, so a line ending that was copied from a file becomes part of the key.
void warn_about_line_endings(LoadedSettings& loaded) {
  for (const auto& [name, secret] : {std::pair("JWT_SECRET", loaded.settings.jwt_secret),
                                     std::pair("JWT_PROVIDER_SECRET", loaded.settings.jwt_provider_secret)}) {
    if (!secret.ends_with('\n') && !secret.ends_with('\r')) continue;
    loaded.warnings.push_back(std::format(
        "{} ends with a line feed or carriage return, which is part of the key; tokens signed without it get 401",
        name));
  }
}

}  // namespace

Settings make_default_settings() {
  Settings settings = make_table_defaults();
  apply_derived_defaults(settings);
  return settings;
}

std::optional<std::string> find_settings_file(const Environment& environment) {
  std::string user_directory = environment("XDG_CONFIG_HOME").value_or("");
  if (user_directory.empty()) user_directory = environment("HOME").value_or("") + "/.config";
  for (const std::string_view name : {"pgspindle", "pgarachne"}) {
    for (const std::string& directory :
         {std::string("."), std::format("{}/{}", user_directory, name), std::format("/etc/{}", name)}) {
      std::string path = std::format("{}/{}.env", directory, name);
      if (access(path.c_str(), F_OK) == 0) return path;
    }
  }
  return std::nullopt;
}

Result<LoadedSettings> read_settings(const std::optional<std::string>& file, const Environment& environment,
                                     const SettingOverrides& overrides) {
  LoadedSettings loaded{.settings = make_table_defaults(), .file = file.value_or("")};
  auto from_file = file ? read_settings_file(environment, loaded) : FileAssignments{};
  if (!from_file) return std::unexpected(from_file.error());
  const RawValue raw_url = find_raw_value("DATABASE_URL", overrides, environment, *from_file, loaded);
  const Result<DatabaseUrl> url = raw_url.text.empty() ? DatabaseUrl{} : parse_database_url(raw_url.text);
  if (!url) return std::unexpected(make_settings_error(raw_url.location + url.error().message));
  std::vector<std::string> secrets = collect_secrets(environment, *from_file, loaded);
  if (!url->password.empty()) secrets.push_back(url->password);

  for (const Setting& setting : get_setting_definitions()) {
    const std::string name(setting.name);
    auto [value, location] = find_raw_value(name, overrides, environment, *from_file, loaded);
    if (value.empty() && url->setting_values.contains(name)) value = url->setting_values.at(name);
    if (!value.empty()) loaded.explicit_names.push_back(name);
    if (value.empty() && overrides.defaults.contains(name)) value = overrides.defaults.at(name);
    if (Status stored = store_value(setting, value, location, secrets, loaded.settings); !stored)
      return std::unexpected(stored.error());
  }
  apply_libpq_sslmode(environment, loaded);
  apply_derived_defaults(loaded.settings);
  warn_about_line_endings(loaded);
  if (const auto conflict = find_setting_conflict(loaded.settings))
    return std::unexpected(make_settings_error(std::string(*conflict)));
  return loaded;
}

std::optional<std::string> get_environment_variable(const std::string& name) {
  const char* const value = std::getenv(name.c_str());
  if (value == nullptr) return std::nullopt;
  return value;
}

void export_for_libpq(const LoadedSettings& loaded) {
  for (const auto& [name, value] : loaded.libpq_variables) setenv(name.c_str(), value.c_str(), 0);
}

Result<LoadedSettings> load_settings(const std::optional<std::string>& explicit_file,
                                     const SettingOverrides& overrides) {
  auto loaded = read_settings(explicit_file ? explicit_file : find_settings_file(get_environment_variable),
                              get_environment_variable, overrides);
  if (loaded) export_for_libpq(*loaded);
  return loaded;
}

}  // namespace spindle::config
