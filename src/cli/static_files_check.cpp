#include "cli/static_files_check.hpp"

#include <filesystem>
#include <format>

#include "api/static/directory.hpp"
#include "cli/command.hpp"

namespace spindle::cli {

Status validate_static_files_path(const config::LoadedSettings& loaded) {
  const std::string& directory = loaded.settings.static_files_path;
  const std::string& fallback_file = loaded.settings.static_fallback_file;
  if (!fallback_file.empty() &&
      (directory.empty() || api::pages::open_beneath(directory, fallback_file).kind != api::pages::Entry::Kind::file)) {
    return std::unexpected(make_error(
        std::format("STATIC_FALLBACK_FILE is \"{}\", but must name a file in STATIC_FILES_PATH", fallback_file)));
  }
  if (directory.empty()) return {};
  std::error_code error_code;
  if (!std::filesystem::is_directory(directory, error_code))
    return std::unexpected(make_error(std::format("STATIC_FILES_PATH is \"{}\", but must be a directory", directory)));
  for (const std::string& secret_path : {loaded.file, loaded.settings.tls_key_file, loaded.settings.db_sslkey,
                                         config::get_environment_variable("PGPASSFILE").value_or("")}) {
    if (secret_path.empty()) continue;
    const auto served = api::pages::open_beneath(directory, std::filesystem::absolute(secret_path, error_code));
    if (served.kind != api::pages::Entry::Kind::file) continue;
    return std::unexpected(make_error(std::format(
        "STATIC_FILES_PATH is \"{}\", which would publish {}; use a separate directory", directory, secret_path)));
  }
  return {};
}

}  // namespace spindle::cli
