#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>

#include "base/time.hpp"

namespace spindle::call {

/// The recent run times of one function, which decide whether it is batched. Threads can lose each other's updates,
/// which only delays a decision.
class LatencyEstimator {
 public:
  using RunTime = std::chrono::nanoseconds;

  /// False until a run has been measured.
  [[nodiscard]] bool is_short() const;
  [[nodiscard]] bool is_batch_eligible(Instant now) const;
  /// A moving average in which one run counts as at most twice the average, so that preemption does not distort it.
  [[nodiscard]] RunTime get_typical_run_time() const { return typical_run_time_.load(std::memory_order_relaxed); }
  [[nodiscard]] std::size_t get_last_result_bytes() const { return result_bytes_.load(std::memory_order_relaxed); }

  /// `run_time` is measured by PostgreSQL.
  void record_run(RunTime run_time);
  /// `elapsed` is measured by the gateway and includes the network, so only a long time is evidence.
  void record_failure(RunTime elapsed);
  void record_result_bytes(std::size_t bytes);

  /// Between these two calls the function is not eligible: it is in a batch that has timed out, and may be the cause.
  void begin_overdue_run() { ++overdue_run_count_; }
  void end_overdue_run() { --overdue_run_count_; }
  /// One of its runs has made a batch time out. If that happens often, it is not eligible for a while.
  void record_batch_timeout(Instant now);
  /// One of its runs had to be cancelled.
  void record_batch_abort(Instant now);

 private:
  std::atomic<int> run_count_ = 0;
  std::atomic<RunTime> typical_run_time_{};
  std::atomic<std::size_t> result_bytes_ = 0;
  std::atomic<int> overdue_run_count_ = 0;
  std::atomic<int> penalty_ = 0;
  std::atomic<Instant> suspended_until_;
};

}  // namespace spindle::call
