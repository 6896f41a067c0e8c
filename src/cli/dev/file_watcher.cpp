#include "cli/dev/file_watcher.hpp"

#include <filesystem>

namespace spindle::cli::dev {

bool FileWatcher::poll_for_change() {
  const Version version = read_version();
  return std::exchange(polled_version_, version) == version && version && version != applied_version_;
}

FileWatcher::Version FileWatcher::read_version() const {
  std::error_code error_code;
  const auto modification_time = std::filesystem::last_write_time(path_, error_code);
  const std::uintmax_t size = std::filesystem::file_size(path_, error_code);
  if (error_code) return std::nullopt;
  return std::pair{modification_time.time_since_epoch().count(), size};
}

}  // namespace spindle::cli::dev
