#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <vector>

#include "call/batching/batch_timeout.hpp"
#include "call/batching/latency_estimator.hpp"

namespace spindle::call {

/// Finds the cause of a batch's timeout. A run time includes the wait for a processor, so a call counts as slow only if
/// its second, unbatched run is slow too. Otherwise the timeout was spurious.
///
/// The first run and the second runs share this object, and end in any order. Its destructor records the cause.
class OverdueBatch {
 public:
  using RunTime = LatencyEstimator::RunTime;

  struct FirstRun {
    std::size_t slowest_index = 0;
    RunTime slowest_run_time{};
    std::shared_ptr<LatencyEstimator> slowest_function;
  };

  OverdueBatch(BatchTimeout& timeout, std::size_t call_count) : timeout_(timeout), second_run_times_(call_count) {}
  OverdueBatch(const OverdueBatch&) = delete;
  OverdueBatch& operator=(const OverdueBatch&) = delete;
  ~OverdueBatch();

  /// Only for a first run that ended without an error.
  void record_first_run(FirstRun first_run) { first_run_ = std::move(first_run); }
  void record_second_run(std::size_t call_index, RunTime run_time) { second_run_times_[call_index] = run_time; }

 private:
  BatchTimeout& timeout_;
  std::optional<FirstRun> first_run_;
  std::vector<std::optional<RunTime>> second_run_times_;
};

}  // namespace spindle::call
