#pragma once

#include <string>

#include "cli/dev/psql.hpp"

namespace spindle::cli::dev {

/// Returns the first MiB of a SQL file, or an error if psql cannot run the file.
Result<std::string> read_sql_file_head(const std::string& path);

/// Calls `run_psql`, prints "Applied" on success, and adds the fix to the message of a common error.
Status apply_sql_files(const Cluster& cluster, const DataDirectory& directory, const PsqlJob& job);

}  // namespace spindle::cli::dev
