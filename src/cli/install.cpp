#include "cli/install.hpp"

#include <format>

#include "base/printable.hpp"
#include "base/text.hpp"
#include "base/version.hpp"
#include "cli/doctor/query.hpp"
#include "config/load.hpp"
#include "pg/schema_digest.hpp"

namespace spindle::cli {
namespace {

/// Before this version, a grant to PUBLIC made a function a method.
constexpr int first_version_with_named_grants = 2;

constexpr std::string_view next_steps = R"(
Next steps, in psql:
  1. Give the service login a password, and set the same one in PGPASSWORD or .pgpass for the gateway:
       \password pgarachne
     If the host rejects a hashed password, as Neon does: ALTER ROLE pgarachne PASSWORD '...';
  2. Grant it each role that callers have in tokens:
       GRANT some_role TO pgarachne;
  3. Grant each method by name. A grant to PUBLIC does not count:
       GRANT USAGE ON SCHEMA api TO some_role;
       GRANT EXECUTE ON FUNCTION api.some_function TO some_role;
Then check the setup with `pgspindle doctor`, and run `pgspindle serve`.
)";

constexpr std::string_view missing_grants_heading = R"(
These roles can execute these functions only through PUBLIC, so their calls get 403. Run the statements for the
functions that should be methods, with only the roles that need them. A grant to ANON_ROLE allows anonymous calls.
)";

/// An implicit settings file may be unreadable or invalid for the installing user, which must not prevent the install.
Result<config::Settings> read_gateway_settings(const Arguments& arguments) {
  const auto file = arguments.get_value("config");
  auto loaded = config::read_settings(file ? file : config::find_settings_file(config::get_environment_variable),
                                      config::get_environment_variable, {.fixed = {{"DATABASE_URL", ""}}});
  if (loaded) return std::move(loaded->settings);
  if (file) return std::unexpected(loaded.error());
  return config::make_default_settings();
}

/// 0 if the schema is not installed.
std::int64_t get_installed_version(pg::Session& session) {
  const auto version = session.query("SELECT pgarachne.schema_version()");
  return version ? text::to_integer(version->get_value(0, 0)).value_or(0) : 0;
}

Status run_install(const Arguments& arguments) {
  if (arguments.has_option("print")) {
    print(std::format("SET client_encoding = 'UTF8';\nBEGIN;\n\n{}\nCOMMIT;\n", pg::make_install_script()));
    return Status{};
  }
  const auto settings = read_gateway_settings(arguments);
  if (!settings) return std::unexpected(settings.error());
  auto session = pg::Session::open(arguments.get_operand(0));
  if (!session) {
    return std::unexpected(make_error(std::format(
        "{}; name the database's owner with a URL, or with PGHOST, PGUSER and PGPASSWORD", session.error().message)));
  }
  const auto previous_version = install_schema(*session);
  if (!previous_version) return std::unexpected(previous_version.error());
  const auto database = session->query("SELECT pg_catalog.current_database()");
  if (!database) return std::unexpected(database.error());
  print(std::format("Installed schema pgarachne, version {}, in database {}.\n{}", schema_version,
                    database->get_value(0, 0), *previous_version == 0 ? next_steps : ""));
  return print_missing_grants(*session, *settings, *previous_version);
}

}  // namespace

Result<std::int64_t> install_schema(pg::Session& session) {
  const std::int64_t previous_version = get_installed_version(session);
  const Status installed = session.run_script(pg::make_install_script());
  if (installed) return previous_version;
  return std::unexpected(make_error(std::format("nothing was installed: {}", installed.error().debug)));
}

Status print_missing_grants(pg::Session& session, const config::Settings& settings, std::int64_t previous_version) {
  if (previous_version >= first_version_with_named_grants) return Status{};
  const auto statements = doctor::run_query_file(session, settings, "sql/doctor/missing_grants.sql");
  if (!statements) return std::unexpected(statements.error());
  if (statements->get_row_count() > 0) print(missing_grants_heading);
  for (int row = 0; row < statements->get_row_count(); ++row) {
    print(std::format("  {}\n", text::to_printable(statements->get_value(row, 0))));
  }
  return Status{};
}

Command make_install_command() {
  return {.name = "install",
          .synopsis = "[DBNAME or URL] [--config FILE] [--print]",
          .summary = "Create or upgrade schema pgarachne in a database, connecting as psql would.",
          .options = {config_option, {"print", "", "Print the SQL instead of running it"}},
          .max_operands = 1,
          .run = run_install};
}

}  // namespace spindle::cli
