#pragma once

#include <cstdint>

#include "cli/command.hpp"
#include "config/settings.hpp"
#include "pg/session.hpp"

namespace spindle::cli {

/// Creates or upgrades schema pgarachne and the two roles, in one transaction. Returns the previous schema version, or
/// 0 if there was none.
Result<std::int64_t> install_schema(pg::Session& session);

/// Prints a GRANT for each function that was a method in `previous_version` only because PUBLIC may execute it.
Status print_missing_grants(pg::Session& session, const config::Settings& settings, std::int64_t previous_version);

Command make_install_command();

}  // namespace spindle::cli
