#pragma once

#include "base/result.hpp"
#include "config/load.hpp"

namespace spindle::cli {

/// Fails if STATIC_FILES_PATH or STATIC_FALLBACK_FILE does not exist, or if the directory would publish a secret.
Status validate_static_files_path(const config::LoadedSettings& loaded);

}  // namespace spindle::cli
