#include "call/batching/overdue_batch.hpp"

namespace spindle::call {

OverdueBatch::~OverdueBatch() {
  if (!first_run_) return;
  const RunTime first_run_time = first_run_->slowest_run_time;
  const RunTime second_run_time = second_run_times_[first_run_->slowest_index].value_or(first_run_time);
  if (first_run_time > BatchTimeout::min_margin / 2 && second_run_time > first_run_time / 2) {
    first_run_->slowest_function->record_batch_timeout(Clock::now());
  } else {
    timeout_.record_spurious_timeout(Clock::now());
  }
}

}  // namespace spindle::call
