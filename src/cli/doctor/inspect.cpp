#include "cli/doctor/inspect.hpp"

#include <format>
#include <map>

#include "base/embedded.hpp"
#include "base/text.hpp"
#include "base/version.hpp"
#include "cli/doctor/query.hpp"
#include "json/view.hpp"
#include "jsonschema/input_schema.hpp"
#include "pg/schema_digest.hpp"

namespace spindle::cli::doctor {
namespace {

constexpr std::string_view insufficient_privilege = "42501";

std::vector<std::string> parse_string_array(std::string_view json_array) {
  std::vector<std::string> strings;
  for (const json::View element : json::View::from_trusted(json_array).get_elements())
    strings.push_back(element.as_string().value_or(""));
  return strings;
}

class Inspector {
 public:
  Inspector(pg::Session& session, const config::Settings& settings, Report& report)
      : session_(session), settings_(settings), report_(report) {}

  Status run() {
    if (!check_schema_digest()) return Status{};
    if (Status loaded = load_mcp_instructions(); !loaded) return loaded;

    constexpr std::string_view checks_directory = "sql/doctor/checks/";
    for (const embedded::File& file : embedded::get_all_files()) {
      if (!file.path.starts_with(checks_directory)) continue;
      const std::string_view name =
          file.path.substr(checks_directory.size(), file.path.rfind('.') - checks_directory.size());
      if (Status checked = run_check(name, file.path); !checked) return checked;
    }
    if (Status checked = check_input_blocks(); !checked) return checked;
    if (Status listed = list_exposure(); !listed) return listed;
    if (Status listed = list_lines("sql/doctor/rate_limits.sql", report_.rate_limits); !listed) return listed;
    if (Status listed = list_lines("sql/doctor/tracked_tables.sql", report_.tracked_tables); !listed) return listed;
    return list_function_notes();
  }

 private:
  /// Adds a finding and returns false unless this build installed the schema.
  bool check_schema_digest() {
    const auto digest = session_.query("SELECT pgarachne.schema_digest()");
    if (digest && digest->get_value(0, 0) == pg::get_schema_digest()) return true;

    const auto version = session_.query("SELECT pgarachne.schema_version()");
    const std::int64_t installed_version = version ? text::to_integer(version->get_value(0, 0)).value_or(0) : 0;
    std::string problem = "Schema pgarachne was installed by another build of pgspindle (schema_digest differs).";
    if (!version) {
      problem = std::format("Schema pgarachne is not installed, or is not accessible: {}", version.error().message);
    } else if (installed_version != schema_version) {
      problem = std::format("Schema pgarachne has version {}, and this pgspindle requires version {}.",
                            installed_version, schema_version);
    }
    report_.findings.push_back({"schema_version", problem,
                                installed_version > schema_version
                                    ? "Upgrade pgspindle."
                                    : std::format("Run `pgspindle install {}`.", report_.database)});
    return false;
  }

  Status load_mcp_instructions() {
    const auto rows = session_.query("SELECT instructions FROM pgarachne.mcp_instructions");
    if (!rows) return std::unexpected(rows.error());
    if (rows->get_row_count() > 0) report_.mcp_instructions = rows->get_value(0, 0);
    return Status{};
  }

  Status run_check(std::string_view name, std::string_view path) {
    const auto rows = run_query_file(session_, settings_, path);
    if (!rows && rows.error().sqlstate == insufficient_privilege) {
      report_.not_checked.push_back(
          std::format("{} ({}). Connect as a member of pgarachne_admin.", name, rows.error().message));
      return Status{};
    }
    if (!rows) return std::unexpected(rows.error());
    for (int row = 0; row < rows->get_row_count(); ++row) {
      report_.findings.push_back(
          {std::string(name), std::string(rows->get_value(row, 0)), std::string(rows->get_value(row, 1))});
    }
    return Status{};
  }

  Status check_input_blocks() {
    const auto rows = run_query_file(session_, settings_, "sql/doctor/input_blocks.sql");
    if (!rows) return std::unexpected(rows.error());
    for (int row = 0; row < rows->get_row_count(); ++row) {
      const std::string_view function = rows->get_value(row, 0);
      const auto schema = jsonschema::InputSchema::compile(rows->get_value(row, 1));
      if (!schema) {
        report_.findings.push_back(
            {"comment_block",
             std::format("Every call of {} fails, because of its INPUT block: {}", function, schema.error().message),
             std::format("Correct the block with COMMENT ON FUNCTION {}.", function)});
        continue;
      }
      for (const std::string& keyword : schema->get_unenforced_keywords()) {
        report_.findings.push_back(
            {"input_keyword", std::format("The INPUT block of {} has {}, which is not enforced.", function, keyword),
             "Check that rule inside the function, and remove the keyword from the block."});
      }
    }
    return Status{};
  }

  Status list_exposure() {
    const auto rows = run_query_file(session_, settings_, "sql/doctor/exposure.sql");
    if (!rows) return std::unexpected(rows.error());
    std::map<std::string_view, std::shared_ptr<const std::vector<std::string>>> functions_by_access_id;
    for (int row = 0; row < rows->get_row_count(); ++row) {
      auto& functions = functions_by_access_id[rows->get_value(row, 5)];
      if (!functions)
        functions = std::make_shared<std::vector<std::string>>(parse_string_array(rows->get_value(row, 2)));
      report_.exposure.push_back({.role = std::string(rows->get_value(row, 0)),
                                  .credentials = parse_string_array(rows->get_value(row, 1)),
                                  .functions = functions,
                                  .channels = parse_string_array(rows->get_value(row, 3)),
                                  .is_superuser = rows->get_value(row, 4) == "t"});
      if (!rows->is_null(row, 6))
        report_.exposure.back().anonymous_channels = parse_string_array(rows->get_value(row, 6));
    }
    return Status{};
  }

  /// Appends the first column of each row of the query at `path` to `lines`.
  Status list_lines(std::string_view path, std::vector<std::string>& lines) {
    const auto rows = run_query_file(session_, settings_, path);
    if (!rows) return std::unexpected(rows.error());
    for (int row = 0; row < rows->get_row_count(); ++row) lines.emplace_back(rows->get_value(row, 0));
    return Status{};
  }

  Status list_function_notes() {
    const auto schemas = session_.query("SELECT pgarachne.list_exposed_schemas()");
    if (!schemas) return std::unexpected(schemas.error());
    for (int row = 0; row < schemas->get_row_count(); ++row)
      report_.exposed_schemas.emplace_back(schemas->get_value(row, 0));

    const auto notes = run_query_file(session_, settings_, "sql/doctor/function_notes.sql");
    if (!notes) return std::unexpected(notes.error());
    for (int row = 0; row < notes->get_row_count(); ++row) {
      report_.function_notes.push_back({std::string(notes->get_value(row, 0)), std::string(notes->get_value(row, 1))});
    }
    return Status{};
  }

  pg::Session& session_;
  const config::Settings& settings_;
  Report& report_;
};

}  // namespace

Status inspect_database(pg::Session& session, const config::Settings& settings, Report& report) {
  return Inspector(session, settings, report).run();
}

}  // namespace spindle::cli::doctor
