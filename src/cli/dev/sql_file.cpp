#include "cli/dev/sql_file.hpp"

#include <re2/re2.h>
#include <unistd.h>

#include <filesystem>
#include <format>
#include <fstream>

#include "base/text_file.hpp"
#include "cli/command.hpp"

namespace spindle::cli::dev {
namespace {

constexpr std::size_t file_head_bytes = std::size_t{1024} * 1024;

/// Returns an empty string if there is no known fix.
std::string_view get_fix(const Error& error) {
  if (error.sqlstate == "42704" && RE2::PartialMatch(error.message, R"(role ".*" does not exist)")) {
    return "create the role first (--init roles.sql --init dump.sql), or dump with --no-owner --no-privileges";
  }
  if (error.sqlstate == "42704" && error.message.contains("unrecognized configuration parameter")) {
    return "if this is a dump from a newer pg_dump, set PG_BIN to that version's bin directory and use a new --data";
  }
  if (error.message.contains("backslash commands are restricted")) {
    return "a dump without its final \\unrestrict is incomplete";
  }
  if (error.sqlstate == "22021") return "save the file as UTF-8, or start it with SET client_encoding";
  if (error.sqlstate == "25001" && error.message.contains("DATABASE")) return "dump without --create";
  if (RE2::FullMatch(error.sqlstate, "25001|2D000|55P04")) {
    return "a file runs in one transaction, so put COMMIT; before this statement";
  }
  return "";
}

}  // namespace

Result<std::string> read_sql_file_head(const std::string& path) {
  if (access(path.c_str(), R_OK) != 0) {
    return std::unexpected(make_error(std::format("cannot read {}: {}", path, get_errno_message())));
  }
  // A pipe or device could be endless, and cannot be read twice.
  if (std::error_code error_code; !std::filesystem::is_regular_file(path, error_code)) {
    return std::unexpected(make_error(std::format("cannot read {}: it is not a regular file", path)));
  }
  std::string head(file_head_bytes, '\0');
  head.resize(std::ifstream(path, std::ios::binary).read(head.data(), std::ssize(head)).gcount());
  // psql silently drops the rest of a line after a NUL byte.
  if (head.contains('\0')) {
    return std::unexpected(make_error(std::format(
        "{} contains NUL bytes; if it is UTF-16, save it as UTF-8; if it is an archive, convert it with pg_restore -f",
        path)));
  }
  return head;
}

Status apply_sql_files(const Cluster& cluster, const DataDirectory& directory, const PsqlJob& job) {
  if (access(cluster.psql_path.c_str(), X_OK) != 0) {
    return std::unexpected(make_error(std::format("cannot execute {}: {}; install PostgreSQL's client programs",
                                                  cluster.psql_path, get_errno_message())));
  }
  for (const std::string& path : job.paths) {
    if (const auto head = read_sql_file_head(path); !head) return std::unexpected(head.error());
  }
  Status status = run_psql(cluster, directory, job);
  if (status) {
    for (const std::string& path : job.paths) print(std::format("Applied {}\n", path));
  } else if (const std::string_view fix = get_fix(status.error()); !fix.empty()) {
    status.error().message += std::format("; {}", fix);
  }
  return status;
}

}  // namespace spindle::cli::dev
