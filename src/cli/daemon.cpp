#include "cli/daemon.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <filesystem>
#include <format>
#include <thread>

#include "base/text.hpp"
#include "base/text_file.hpp"
#include "cli/command.hpp"
#include "cli/lock_file.hpp"
#include "cli/service.hpp"

namespace spindle::cli {
namespace {

/// How long --stop waits in addition to SHUTDOWN_TIMEOUT.
constexpr Duration exit_grace_period = 15s;
constexpr char success_prefix = '+';
constexpr char error_prefix = '-';

std::string get_pid_file_path(const config::Settings& settings) {
  if (!settings.pid_file.empty()) return settings.pid_file;
  return config::get_environment_variable("HOME").value_or(".") + "/.local/state/pgspindle/pgspindle.pid";
}

/// Sends the daemon's only message to its parent process, and closes `pipe`.
void send_startup_result(int pipe, char prefix, std::string_view text) {
  const std::string message = prefix + std::string(text);
  if (write(pipe, message.data(), message.size()) < 0) return;
  close(pipe);
}

void detach_from_terminal() {
  setsid();
  const int null_descriptor = open("/dev/null", O_RDWR);
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) dup2(null_descriptor, stream);
  if (null_descriptor > STDERR_FILENO) close(null_descriptor);
}

Status run_as_daemon(config::LoadedSettings loaded, int pipe) {
  detach_from_terminal();
  std::filesystem::path path = get_pid_file_path(loaded.settings);
  std::error_code ignored_error;
  std::filesystem::create_directories(path.parent_path(), ignored_error);
  const auto lock = LockFile::acquire(path);
  if (!lock && lock.error().code == ErrorCode::conflict) {
    return std::unexpected(make_error(
        std::format("the gateway is already running as {} (PID_FILE={}); stop it with --stop, or set another PID_FILE",
                    lock.error().message, path.string())));
  }
  if (!lock)
    return std::unexpected(make_error(std::format("{}; set PID_FILE to a writable path", lock.error().message)));

  std::string& log = loaded.settings.log_output;
  if (text::equal_ignoring_case(log, "stdout") || text::equal_ignoring_case(log, "stderr")) {
    log = std::filesystem::path(path).replace_extension(".log");
  }
  Status status = serve_until_stopped(loaded, [&](const Service& service) {
    send_startup_result(
        pipe, success_prefix,
        std::format("Started as process {} on port {}; the log is {}\n", getpid(), service.get_port(), log));
  });
  unlink(path.c_str());
  return status;
}

}  // namespace

Status start_daemon(const config::LoadedSettings& loaded) {
  std::array<int, 2> pipe_ends{};
  const pid_t child_pid = pipe(pipe_ends.data()) == 0 ? fork() : -1;
  if (child_pid < 0) return std::unexpected(make_error(std::format("cannot start a process: {}", get_errno_message())));
  close(pipe_ends[child_pid == 0 ? 0 : 1]);
  if (child_pid == 0) {
    Status status = run_as_daemon(loaded, pipe_ends[1]);
    if (!status) send_startup_result(pipe_ends[1], error_prefix, status.error().message);
    return status;
  }

  std::array<char, 4096> buffer{};
  const ssize_t size = read(pipe_ends[0], buffer.data(), buffer.size());
  if (size <= 0)
    return std::unexpected(
        make_error("the background process exited during startup; run without --start to see the error"));
  const std::string message = std::string(buffer.data(), size).substr(1);
  if (buffer[0] != success_prefix) return std::unexpected(make_error(message));
  print(message);
  return Status{};
}

Status stop_daemon(const config::Settings& settings) {
  const std::string path = get_pid_file_path(settings);
  const auto owner_pid = LockFile::get_owner_pid(path);
  if (!owner_pid) return std::unexpected(owner_pid.error());
  // The PID is 0 for a process in another PID namespace, and kill(0) would signal our own process group.
  const pid_t pid = owner_pid->value_or(0);
  if (pid <= 0) return std::unexpected(make_error(std::format("the gateway is not running (PID_FILE={})", path)));
  if (kill(pid, SIGTERM) != 0)
    return std::unexpected(make_error(std::format("cannot stop process {}: {}", pid, get_errno_message())));

  for (const Instant deadline = Clock::now() + settings.shutdown_timeout + exit_grace_period;
       Clock::now() < deadline;) {
    if (const auto current_owner = LockFile::get_owner_pid(path); current_owner && *current_owner != pid) {
      print(std::format("Stopped process {}\n", pid));
      return Status{};
    }
    std::this_thread::sleep_for(10ms);
  }
  return std::unexpected(
      make_error(std::format("process {0} did not exit in time (SHUTDOWN_TIMEOUT={1}ms); run `kill -KILL {0}`", pid,
                             settings.shutdown_timeout / 1ms)));
}

}  // namespace spindle::cli
