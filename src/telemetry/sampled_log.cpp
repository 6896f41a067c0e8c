#include "telemetry/sampled_log.hpp"

#include <functional>
#include <string>
#include <vector>

#include "telemetry/log_sampler.hpp"
#include "telemetry/metric_definitions.hpp"

namespace spindle::log {

void write_sampled(Level level, std::string_view message, Fields fields) {
  static Sampler sampler;
  if (!is_enabled(level)) return;
  const auto suppressed_count = sampler.admit_line(std::hash<std::string_view>{}(message), Clock::now());
  if (!suppressed_count) {
    metrics::log_lines_suppressed.add({level == Level::error ? "error" : "warning"});
    return;
  }
  const std::string count_text = std::to_string(*suppressed_count);
  std::vector<Field> all_fields(fields);
  if (*suppressed_count > 0) all_fields.push_back({.name = "suppressed", .value = count_text, .is_number = true});
  write_fields(level, message, all_fields);
}

}  // namespace spindle::log
