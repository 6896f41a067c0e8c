#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "cli/dev/cluster.hpp"
#include "config/settings.hpp"

namespace spindle::cli::dev {

inline constexpr std::string_view service_user = "pgarachne";

struct DatabaseOptions {
  /// Has an effect only at a data directory's first start.
  bool loads_demo = true;
  /// The values of --init.
  std::vector<std::string> init_paths;
};

/// Creates the database if it is missing, installs the schema, and loads the demo and the --init files.
Status prepare_database(const Cluster& cluster, DataDirectory& directory, const config::Settings& settings,
                        const DatabaseOptions& options);

/// Whether demo_user, whose password is public, can log in.
Result<bool> has_demo_login(const State& state);

}  // namespace spindle::cli::dev
