#include "cli/dev/dev.hpp"

#include <re2/re2.h>
#include <unistd.h>

#include <cstdlib>
#include <format>

#include "base/text.hpp"
#include "cli/dev/cluster.hpp"
#include "cli/dev/database.hpp"
#include "cli/dev/file_watcher.hpp"
#include "cli/dev/host_guard.hpp"
#include "cli/dev/sql_file.hpp"
#include "cli/service.hpp"
#include "cli/signals.hpp"
#include "config/load.hpp"
#include "config/values.hpp"

namespace spindle::cli {
namespace dev {
namespace {

constexpr Duration watch_interval = 150ms;
constexpr std::string_view environment_file = "env.sh";
/// These would direct libpq to another server, or require features that the private server lacks.
constexpr std::string_view conflicting_libpq_variables =
    "PGPASSWORD PGHOSTADDR PGSERVICE PGOPTIONS PGSSLMODE PGCHANNELBINDING PGGSSENCMODE PGTARGETSESSIONATTRS";

std::string quote_for_shell(std::string value) {
  if (RE2::FullMatch(value, R"([\w./:-]+)")) return value;
  RE2::GlobalReplace(&value, "'", R"('\\'')");
  return std::format("'{}'", value);
}

Result<config::LoadedSettings> read_dev_settings(const Arguments& arguments, const State& state) {
  // Before PostgreSQL's first start the port is 0, and the settings are read only to validate them.
  const std::string port = std::to_string(std::max<int>(state.postgres_port, 1));
  config::SettingOverrides overrides{.defaults = {{"HTTP_HOST", std::string(loopback_address)},
                                                  {"JWT_SECRET", state.jwt_secret},
                                                  {"ACCESS_LOG", "all"},
                                                  {"SQL_ERROR_DETAIL", "true"},
                                                  {"MCP_SQL_ERROR_DETAIL", "true"},
                                                  {"SHUTDOWN_TIMEOUT", "2s"}},
                                     .fixed = {{"DATABASE_URL", ""},
                                               {"DB_HOST", std::string(loopback_address)},
                                               {"DB_PORT", port},
                                               {"DB_USER", std::string(service_user)},
                                               {"DB_SSLMODE", "disable"},
                                               {"DB_LISTEN_HOST", ""},
                                               {"DB_LISTEN_PORT", ""}}};
  if (const auto http_port = arguments.get_value("port")) {
    if (!config::parse_port(*http_port)) {
      return std::unexpected(make_error(std::format("--port is \"{}\", but must be from 0 to 65535", *http_port)));
    }
    overrides.fixed["HTTP_PORT"] = *http_port;
  }
  // The default settings files are not searched: they configure a production server.
  return config::read_settings(arguments.get_value("config"), config::get_environment_variable, overrides);
}

void set_libpq_environment(const DataDirectory& directory) {
  for (const std::string_view name : text::split(conflicting_libpq_variables, ' ')) unsetenv(std::string(name).c_str());
  setenv("PGPASSWORD", directory.state.service_password.c_str(), 1);
  // This also makes the service reject a STATIC_FILES_PATH that contains the data directory.
  setenv("PGPASSFILE", directory.get_file_path(password_file).c_str(), 1);
}

/// Writes env.sh and pgpass, for psql and the other commands. pgpass has both users, because `doctor` uses both.
Status write_connection_files(const DataDirectory& directory, const config::Settings& settings) {
  const State& state = directory.state;
  Status status = directory.write_file(
      password_file, std::format("{0}:{1}:*:{2}:{3}\n{0}:{1}:*:{4}:{5}\n", loopback_address, state.postgres_port,
                                 admin_user, state.admin_password, service_user, state.service_password));
  if (!status) return status;
  return directory.write_file(
      environment_file,
      std::format("unset {0}\n"
                  "export PGHOST={1} PGPORT={2} PGUSER={3} PGDATABASE={4}\n"
                  "export PGPASSFILE={5}\n"
                  "export DB_HOST={1} DB_PORT={2} DB_SSLMODE=disable\n"
                  "export JWT_SECRET={6}\n",
                  conflicting_libpq_variables, loopback_address, state.postgres_port, admin_user, database_name,
                  quote_for_shell(directory.get_file_path(password_file)), quote_for_shell(settings.jwt_secret)));
}

std::string format_banner(const DataDirectory& directory, const config::Settings& settings, std::uint16_t port,
                          bool has_demo) {
  const std::string& host = settings.http_host;
  const bool accepts_localhost = host == loopback_address || host == "::1" || host == "0.0.0.0" || host == "::";
  const std::string url_host = host.contains(':') ? std::format("[{}]", host) : host;
  const std::string origin = std::format("{}://{}:{}", settings.tls_cert_file.empty() ? "http" : "https",
                                         accepts_localhost ? "localhost" : url_host, port);
  const std::string base_url = std::format("{}/{}/{}", origin, settings.api_prefix, database_name);

  std::string banner = "\npgspindle is ready.";
  if (has_demo) {
    banner += std::format(" Try:\n\n  curl -u demo_user:user_password {}/jsonrpc -d '{}'\n\n", base_url,
                          R"({"jsonrpc":"2.0","method":"api.hello_world","params":{"name":"Ada"},"id":1})");
  } else {
    banner += std::format("\n\n  API       {}\n", base_url);
  }
  if (settings.explorer_enabled) banner += std::format("  Explorer  {}/explorer/?database={}\n", origin, database_name);
  if (!settings.static_files_path.empty()) banner += std::format("  Your app  {}/\n", origin);
  banner += std::format("  SQL       . {} && psql\n  Data      {}\n\n",
                        quote_for_shell(directory.get_file_path(environment_file)), directory.get_path());
  if (has_demo && !listens_on_loopback(settings)) {
    banner += std::format("HTTP_HOST={} accepts remote connections, and the demo's password is public.\n", host);
  }
  return banner + "Ctrl-C stops it.\n";
}

/// With `is_watching`, an error is printed instead of returned, and saving the file again cancels the current run.
Status apply_file(const Cluster& cluster, const DataDirectory& directory, FileWatcher& file, bool is_watching) {
  file.mark_applied();
  const auto should_cancel = [&] { return signals::is_stop_pending() || (is_watching && file.poll_for_change()); };
  Status status = apply_sql_files(cluster, directory, {.paths = {file.get_path()}, .should_cancel = should_cancel});
  if (status) return status;
  // These are the SQLSTATEs of duplicate objects.
  if (RE2::FullMatch(status.error().sqlstate, "42P06|42P07|42701|42710|42723")) {
    status.error().message +=
        "; the file runs at every start, so use CREATE OR REPLACE or IF NOT EXISTS, or load it once with --init";
  }
  if (!is_watching || signals::is_stop_pending()) return status;
  report_error(status.error());
  return Status{};
}

Status serve_and_watch(const config::LoadedSettings& loaded, const DataDirectory& directory, Cluster& cluster,
                       std::span<FileWatcher> watched_files, bool has_demo) {
  auto service = Service::start(loaded, Service::Mode::development);
  if (!service) return std::unexpected(service.error());
  print(format_banner(directory, loaded.settings, (*service)->get_port(), has_demo));

  signals::start_tick_timer(watch_interval);
  for (signals::Event event = signals::wait_for_event(); event != signals::Event::stop;
       event = signals::wait_for_event()) {
    if (event == signals::Event::reload) (*service)->reload();
    if (!cluster.server.is_running()) {
      return std::unexpected(
          make_error(std::format("PostgreSQL has stopped; see {}", directory.get_file_path(postgres_log_file))));
    }
    for (FileWatcher& file : watched_files) {
      if (!file.poll_for_change()) continue;
      if (const Status status = apply_file(cluster, directory, file, true); !status) report_error(status.error());
    }
  }
  return Status{};
}

Status run_dev(const Arguments& arguments) {
  const bool is_watching = arguments.has_option("watch");
  std::vector<FileWatcher> files(arguments.operands.begin(), arguments.operands.end());
  if (is_watching && files.empty()) return std::unexpected(make_error("--watch requires at least one SQL file"));
  for (const FileWatcher& file : files) {
    if (const auto head = read_sql_file_head(file.get_path()); !head) return std::unexpected(head.error());
  }
  auto directory = DataDirectory::open(arguments.get_value("data").value_or(DataDirectory::get_default_path()));
  if (!directory) return std::unexpected(directory.error());
  auto loaded = read_dev_settings(arguments, directory->state);
  if (!loaded) return std::unexpected(loaded.error());

  auto cluster = start_cluster(*directory);
  if (!cluster) return std::unexpected(cluster.error());
  // On a terminal, SIGHUP means that the terminal was closed.
  signals::block_signals(isatty(STDOUT_FILENO) != 0 ? signals::Event::stop : signals::Event::reload);
  loaded = read_dev_settings(arguments, directory->state);
  if (!loaded) return std::unexpected(loaded.error());
  set_libpq_environment(*directory);
  const DatabaseOptions options{.loads_demo = !arguments.has_option("no-demo"),
                                .init_paths = arguments.get_values("init")};
  Status status = write_connection_files(*directory, loaded->settings);
  if (status) status = prepare_database(*cluster, *directory, loaded->settings, options);
  if (!status) return status;

  const auto has_demo = has_demo_login(directory->state);
  if (!has_demo) return std::unexpected(has_demo.error());
  if (*has_demo && !options.loads_demo) {
    return std::unexpected(make_error(
        std::format("the data directory {} already contains the demo, whose password is public; choose another with "
                    "--data, or start without --no-demo and run ALTER ROLE demo_user NOLOGIN",
                    directory->get_path())));
  }
  for (FileWatcher& file : files) {
    if (status = apply_file(*cluster, *directory, file, is_watching); !status) return status;
  }
  if (!is_watching) files.clear();
  return serve_and_watch(*loaded, *directory, *cluster, files, *has_demo);
}

}  // namespace
}  // namespace dev

Command make_dev_command() {
  return {.name = "dev",
          .synopsis = "[--data DIR] [--port N] [--config FILE] [--init FILE]... [--watch] [--no-demo] [FILE.sql...]",
          .summary = "Run a gateway and a private PostgreSQL server with a demo and your SQL files.",
          .options = {{"data", "DIR", "The data directory; default: ~/.local/share/pgspindle/dev"},
                      {"port", "N", "The HTTP port; default: 8080; 0 selects a free port"},
                      config_option,
                      {"init", "FILE", "Load this SQL file, such as a dump, once for each data directory. Repeatable",
                       true},
                      {"watch", "", "Reapply a SQL file whenever it is saved"},
                      {"no-demo", "", "Omit the demo, whose password is public"}},
          .max_operands = SIZE_MAX,
          .run = dev::run_dev};
}

}  // namespace spindle::cli
