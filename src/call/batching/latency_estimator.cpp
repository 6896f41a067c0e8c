#include "call/batching/latency_estimator.hpp"

#include <algorithm>

namespace spindle::call {
namespace {

constexpr auto relaxed = std::memory_order_relaxed;

/// High enough for a run that includes planning. Otherwise cold runs go unbatched, spread over the whole pool, and find
/// every connection cold.
constexpr LatencyEstimator::RunTime max_short_run_time = 2500us;
constexpr LatencyEstimator::RunTime max_typical_run_time = 4ms;
constexpr LatencyEstimator::RunTime min_recorded_failure_time = 5ms;
constexpr std::size_t max_eligible_result_bytes = 65'536;
/// The average follows about this many of the latest runs.
constexpr int window_run_count = 8;

/// A batch timeout adds this to the penalty and each run subtracts one, so one slow run in a hundred is tolerated.
constexpr int batch_timeout_penalty = 64;
constexpr int max_penalty = 2 * batch_timeout_penalty;
constexpr Duration suspension_time = 500ms;

}  // namespace

bool LatencyEstimator::is_short() const {
  return run_count_.load(relaxed) > 0 && get_typical_run_time() < max_short_run_time;
}

bool LatencyEstimator::is_batch_eligible(Instant now) const {
  return is_short() && get_last_result_bytes() <= max_eligible_result_bytes && overdue_run_count_.load(relaxed) == 0 &&
         now >= suspended_until_.load(relaxed);
}

void LatencyEstimator::record_run(RunTime run_time) {
  const int run_count = std::min(run_count_.load(relaxed) + 1, window_run_count);
  run_count_.store(run_count, relaxed);
  const RunTime typical = get_typical_run_time();
  // The first runs on each connection are cold, so the average starts from the fastest of them.
  const RunTime sample = std::clamp<RunTime>(run_time, 1us, run_count == 1 ? max_typical_run_time : 2 * typical);
  const RunTime next = run_count < window_run_count ? (run_count == 1 ? sample : std::min(typical, sample))
                                                    : typical + ((sample - typical) / window_run_count);
  typical_run_time_.store(std::min(next, max_typical_run_time), relaxed);
  if (const int penalty = penalty_.load(relaxed); penalty > 0) penalty_.store(penalty - 1, relaxed);
}

void LatencyEstimator::record_failure(RunTime elapsed) {
  if (elapsed >= min_recorded_failure_time) record_run(elapsed);
}

void LatencyEstimator::record_result_bytes(std::size_t bytes) { result_bytes_.store(bytes, relaxed); }

void LatencyEstimator::record_batch_timeout(Instant now) {
  const int penalty = penalty_.load(relaxed) + batch_timeout_penalty;
  penalty_.store(std::min(penalty, max_penalty), relaxed);
  if (penalty > max_penalty) record_batch_abort(now);
}

void LatencyEstimator::record_batch_abort(Instant now) { suspended_until_.store(now + suspension_time, relaxed); }

}  // namespace spindle::call
