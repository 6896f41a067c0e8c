#pragma once

#include <algorithm>
#include <cstddef>

#include "base/time.hpp"

namespace spindle::call {

/// How many batches one thread may have in flight. A few busy server processes do more than many that share the
/// processors, so the limit grows only while calls are left waiting and latency stays near its baseline.
/// docs/performance.md has the gain of this and of each other heuristic.
class AdaptiveConcurrencyLimit {
 public:
  static constexpr std::size_t min_limit = 1;
  static constexpr std::size_t max_limit = 16;

  /// With a distant server, a call that waited for the previous batch would lose more time than batching saves.
  [[nodiscard]] std::size_t get_limit(Clock::duration round_trip_time) const {
    return std::max(limit_, round_trip_time < min_distant_round_trip_time ? min_limit : min_limit + 1);
  }

  /// `baseline_latency` is what the batch would take if it never waited for a processor.
  void record_batch(Clock::duration latency, Clock::duration baseline_latency, bool has_backlog) {
    latency_headroom_ += (baseline_latency * 3 / 2) - latency;
    backlog_count_ += has_backlog ? 1 : 0;
    if (++batch_count_ < batches_per_update) return;
    if (latency_headroom_ < 0s) {
      limit_ = std::max(limit_ - 1, min_limit);
    } else if (backlog_count_ > batch_count_ / 2) {
      limit_ = std::min(limit_ + 1, max_limit);
    }
    latency_headroom_ = {};
    batch_count_ = backlog_count_ = 0;
  }

 private:
  static constexpr int batches_per_update = 32;
  static constexpr Duration min_distant_round_trip_time = 1ms;

  std::size_t limit_ = min_limit;
  // Since the last update.
  int batch_count_ = 0;
  int backlog_count_ = 0;
  Clock::duration latency_headroom_{};
};

}  // namespace spindle::call
