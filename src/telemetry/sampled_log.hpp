#pragma once

#include <string_view>

#include "telemetry/log.hpp"

namespace spindle::log {

/// For a warning or an error that each request can cause. Writes at most `Sampler::max_lines_per_second` lines with one
/// `message`, and counts the others in the field `suppressed` of the next line.
void write_sampled(Level level, std::string_view message, Fields fields);

}  // namespace spindle::log
