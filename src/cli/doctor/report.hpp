#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace spindle::cli::doctor {

struct Finding {
  /// A stable name for the kind of finding.
  std::string check;
  std::string problem;
  /// The SQL, the setting or the command that fixes it.
  std::string fix;
};

/// What one role can access.
struct Exposure {
  std::string role;
  /// Any of "password", "token" and "anonymous".
  std::vector<std::string> credentials;
  /// Never null. Roles with the same grants share one list.
  std::shared_ptr<const std::vector<std::string>> functions;
  std::vector<std::string> channels;
  /// For ANON_ROLE: those of `channels` that need no credentials.
  std::optional<std::vector<std::string>> anonymous_channels;
  bool is_superuser = false;
};

/// Why a function is not listed, or how its name must be written.
struct FunctionNote {
  std::string function;
  /// A sentence whose subject is `function`.
  std::string note;
};

struct Report {
  std::string database;
  std::vector<Exposure> exposure;
  std::vector<std::string> exposed_schemas;
  std::vector<std::string> rate_limits;
  std::vector<std::string> tracked_tables;
  std::vector<FunctionNote> function_notes;
  std::vector<Finding> findings;
  /// The checks that were skipped, each with its cause.
  std::vector<std::string> not_checked;
  /// Empty if there are none.
  std::string mcp_instructions;
};

std::string format_text_report(const Report& report);
std::string format_json_report(const Report& report);

}  // namespace spindle::cli::doctor
