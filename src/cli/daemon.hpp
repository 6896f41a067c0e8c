#pragma once

#include "base/result.hpp"
#include "config/load.hpp"

namespace spindle::cli {

/// Forks a gateway that runs in the background and locks PID_FILE. The parent returns once the gateway is listening,
/// and the child once it has stopped.
Status start_daemon(const config::LoadedSettings& loaded);

/// Sends SIGTERM to the process that has locked PID_FILE, and waits for its exit.
Status stop_daemon(const config::Settings& settings);

}  // namespace spindle::cli
