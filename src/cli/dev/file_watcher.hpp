#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>

namespace spindle::cli::dev {

/// Detects saves of a file by polling its modification time and size.
class FileWatcher {
 public:
  explicit FileWatcher(std::string path) : path_(std::move(path)) {}

  [[nodiscard]] const std::string& get_path() const { return path_; }
  void mark_applied() { applied_version_ = read_version(); }
  /// Whether the file has changed since `mark_applied`, but not since the previous call: an editor may be writing it.
  bool poll_for_change();

 private:
  using Version = std::optional<std::pair<std::int64_t, std::uintmax_t>>;

  [[nodiscard]] Version read_version() const;

  std::string path_;
  Version applied_version_;
  Version polled_version_;
};

}  // namespace spindle::cli::dev
