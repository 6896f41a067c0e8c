#include "cli/dev/database.hpp"

#include <re2/re2.h>

#include <filesystem>
#include <format>

#include "base/embedded.hpp"
#include "base/text.hpp"
#include "base/text_file.hpp"
#include "cli/command.hpp"
#include "cli/dev/sql_file.hpp"
#include "cli/install.hpp"
#include "cli/signals.hpp"
#include "pg/quote.hpp"
#include "pg/session.hpp"

namespace spindle::cli::dev {
namespace {

/// Exists once the --init files have been loaded, and lists their paths.
constexpr std::string_view init_record_file = "pgspindle-dev.init";
constexpr std::size_t max_init_record_bytes = 65536;

Result<pg::Session> connect_as_admin(const State& state, std::string_view database) {
  // Without lock_timeout, a transaction left open in psql would block the start indefinitely.
  return pg::Session::open(std::string(database), {{"host", std::string(loopback_address)},
                                                   {"port", std::to_string(state.postgres_port)},
                                                   {"user", std::string(admin_user)},
                                                   {"password", state.admin_password},
                                                   {"sslmode", "disable"},
                                                   {"options", "-c lock_timeout=10s"}});
}

Status create_database(const State& state) {
  auto session = connect_as_admin(state, "postgres");
  if (!session) return std::unexpected(session.error());
  const auto rows = session->query("SELECT FROM pg_database WHERE datname = $1", {std::string(database_name)});
  if (!rows) return std::unexpected(rows.error());
  return rows->get_row_count() > 0 ? Status{} : session->run_script(std::format("CREATE DATABASE {}", database_name));
}

Status run_setup_sql(pg::Session& session, const std::string& sql) {
  return session.run_script(sql).transform_error(
      [](const Error& error) { return make_error(std::format("cannot prepare the database: {}", error.message)); });
}

Status upgrade_schema(pg::Session& session, const config::Settings& settings) {
  return install_schema(session).and_then(
      [&](std::int64_t previous_version) { return print_missing_grants(session, settings, previous_version); });
}

/// A dump creates schemas unconditionally. Returns SQL that drops those of `install` that the files would create.
Result<std::string> make_drop_schemas_sql(const std::vector<std::string>& paths) {
  std::string sql;
  for (const std::string& path : paths) {
    const auto head = read_sql_file_head(path);
    if (!head) return head;
    for (const std::string_view schema : {"api", "pgarachne"}) {
      if (RE2::PartialMatch(*head, std::format("(?m)^CREATE SCHEMA {};", schema))) {
        sql += std::format("DROP SCHEMA IF EXISTS {} CASCADE;", schema);
      }
    }
  }
  return sql;
}

Status load_init_files(const Cluster& cluster, const DataDirectory& directory, const PsqlJob& job) {
  if (Status status = apply_sql_files(cluster, directory, job); !status) {
    const bool is_name_conflict = directory.state.is_prepared && status.error().sqlstate == "42P06";
    status.error().message += is_name_conflict ? "; load this file into a new data directory with --data"
                                               : "; --init will be retried at the next start";
    return status;
  }
  std::string record;
  for (const std::string& path : job.paths) record += std::format("{}\n", std::filesystem::absolute(path).string());
  return directory.write_file(init_record_file, text::replace_invalid_utf8(record));
}

void print_init_skipped(const DataDirectory& directory) {
  const std::string record =
      read_text_file(directory.get_file_path(init_record_file), max_init_record_bytes).value_or("");
  print(std::format(
      "Skipped --init: it runs once for each data directory, and {} has already loaded:\n{}To load a new or changed "
      "file, delete that directory or choose another with --data.\n",
      directory.get_path(), record));
}

}  // namespace

Status prepare_database(const Cluster& cluster, DataDirectory& directory, const config::Settings& settings,
                        const DatabaseOptions& options) {
  const bool is_first_start = !directory.state.is_prepared;
  const bool has_loaded_init = std::filesystem::exists(directory.get_file_path(init_record_file));
  if (has_loaded_init && !options.init_paths.empty()) print_init_skipped(directory);
  PsqlJob init_job{.should_cancel = signals::is_stop_pending};
  if (!has_loaded_init) init_job.paths = options.init_paths;
  // Only before the first start are these schemas known to contain no user data.
  if (is_first_start) {
    auto drop_schemas_sql = make_drop_schemas_sql(init_job.paths);
    if (!drop_schemas_sql) return std::unexpected(drop_schemas_sql.error());
    init_job.prelude = std::move(*drop_schemas_sql);
  }

  if (Status status = create_database(directory.state); !status) return status;
  auto session = connect_as_admin(directory.state, database_name);
  if (!session) return std::unexpected(session.error());
  Status status = upgrade_schema(*session, settings);
  if (status && is_first_start && options.loads_demo && !has_loaded_init) {
    if (init_job.prelude.empty()) {
      status = run_setup_sql(*session, embedded::concatenate_files("sql/demo"));
    } else {
      print("Omitting the demo: --init creates schema api or pgarachne\n");
    }
  }
  if (status && !init_job.paths.empty()) {
    status = load_init_files(cluster, directory, init_job);
    // A dump can contain an older version of schema pgarachne.
    if (status) status = upgrade_schema(*session, settings);
  }
  if (!status) return status;

  std::string sql =
      std::format("ALTER ROLE {} PASSWORD {};", service_user, pg::quote_literal(directory.state.service_password));
  // After --init, because a dump assumes PostgreSQL's default privileges. Only once, so that the user can change it.
  if (is_first_start) sql += "ALTER DEFAULT PRIVILEGES REVOKE EXECUTE ON FUNCTIONS FROM PUBLIC;";
  if (status = run_setup_sql(*session, sql); !status) return status;
  directory.state.is_prepared = true;
  return directory.save_state();
}

Result<bool> has_demo_login(const State& state) {
  auto session = connect_as_admin(state, database_name);
  if (!session) return std::unexpected(session.error());
  const auto rows = session->query("SELECT FROM pg_roles WHERE rolname = 'demo_user' AND rolcanlogin");
  if (!rows) return std::unexpected(rows.error());
  return rows->get_row_count() > 0;
}

}  // namespace spindle::cli::dev
