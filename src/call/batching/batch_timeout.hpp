#pragma once

#include <algorithm>
#include <chrono>
#include <cmath>

#include "base/time.hpp"

namespace spindle::call {

/// How much longer than a round trip a batch may take before its calls run again unbatched: the mean latency and a
/// margin. On a saturated machine a batch can time out without any slow call, and the second runs add to the load. So
/// the margin doubles after such a spurious timeout, and then decays.
class BatchTimeout {
 public:
  static constexpr Duration min_margin = 6ms;
  static constexpr Duration max_timeout = 50ms;
  static constexpr std::chrono::duration<double> margin_half_life = 4s;

  constexpr BatchTimeout() noexcept = default;

  [[nodiscard]] Clock::duration get_timeout(Instant now) const {
    return std::min<Clock::duration>(mean_latency_ + get_margin(now), max_timeout);
  }

  /// Only for batches that did not time out, so that slow calls do not raise the timeout.
  void record_batch(Clock::duration latency) { mean_latency_ += (latency - mean_latency_) / 16; }

  void record_spurious_timeout(Instant now) {
    raised_margin_ = std::min<Clock::duration>(2 * get_margin(now), max_timeout);
    raised_at_ = now;
  }

 private:
  [[nodiscard]] Clock::duration get_margin(Instant now) const {
    const double decay = std::exp2((raised_at_ - now) / margin_half_life);
    return std::max<Clock::duration>(min_margin, std::chrono::duration_cast<Clock::duration>(raised_margin_ * decay));
  }

  Clock::duration mean_latency_{};
  Clock::duration raised_margin_{};
  Instant raised_at_;
};

}  // namespace spindle::call
