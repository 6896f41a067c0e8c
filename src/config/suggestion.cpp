#include "config/suggestion.hpp"

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

#include "base/text.hpp"
#include "config/table.hpp"

namespace spindle::config {
namespace {

constexpr std::size_t max_edit_distance = 2;

std::size_t compute_edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::ranges::iota(row, 0);
  for (const char character : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t i = 1; i < row.size(); ++i) {
      const std::size_t replaced = diagonal + (character == b[i - 1] ? 0 : 1);
      diagonal = std::exchange(row[i], std::min({replaced, row[i] + 1, row[i - 1] + 1}));
    }
  }
  return row.back();
}

}  // namespace

std::optional<std::string_view> suggest_setting_name(std::string_view name) {
  const std::string lowercase_name = text::to_lower(name);
  if (lowercase_name == "db_password" || lowercase_name == "db_pass" || lowercase_name == "pg_password")
    return "PGPASSWORD";
  const auto get_distance = [&lowercase_name](const Setting& setting) {
    return compute_edit_distance(lowercase_name, text::to_lower(setting.name));
  };
  const Setting& nearest = *std::ranges::min_element(get_setting_definitions(), {}, get_distance);
  if (get_distance(nearest) > max_edit_distance) return std::nullopt;
  // A name as short as PORT is within the distance of unrelated names, such as PGPORT and HOST.
  if (nearest.name.size() <= 2 * max_edit_distance) return std::nullopt;
  return nearest.name;
}

}  // namespace spindle::config
