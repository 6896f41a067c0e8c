#pragma once

#include <optional>
#include <string_view>

namespace spindle::config {

/// Returns the setting of which `name` is probably a misspelling.
std::optional<std::string_view> suggest_setting_name(std::string_view name);

}  // namespace spindle::config
