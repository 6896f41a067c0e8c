#include "cli/serve.hpp"

#include "cli/daemon.hpp"
#include "cli/service.hpp"
#include "config/load.hpp"

namespace spindle::cli {
namespace {

Status run_serve(const Arguments& arguments) {
  if (arguments.has_option("start") && arguments.has_option("stop"))
    return std::unexpected(make_error("--start and --stop are mutually exclusive"));
  const auto loaded = config::load_settings(arguments.get_value("config"));
  if (!loaded) return std::unexpected(loaded.error());
  if (arguments.has_option("stop")) return stop_daemon(loaded->settings);
  return arguments.has_option("start") ? start_daemon(*loaded) : serve_until_stopped(*loaded, nullptr);
}

}  // namespace

Command make_serve_command() {
  return {.name = "serve",
          .synopsis = "[--config FILE] [--start | --stop]",
          .summary = "Run the gateway. This is the default command.",
          .options = {config_option,
                      {"start", "", "Run in the background, and write the process id to PID_FILE"},
                      {"stop", "", "Stop the background process in PID_FILE"}},
          .run = run_serve};
}

}  // namespace spindle::cli
