#pragma once

#include <optional>
#include <string_view>

#include "config/settings.hpp"

namespace spindle::config {

/// Checks the rules that involve several settings, and returns the error message for the first violated one.
std::optional<std::string_view> find_setting_conflict(const Settings& settings);

}  // namespace spindle::config
