#include "call/batching/latency_estimator.hpp"

#include <gtest/gtest.h>

#include "call/batching/adaptive_concurrency_limit.hpp"

namespace spindle::call {
namespace {

constexpr Instant start_time = Instant{} + 1h;

void record_runs(LatencyEstimator& estimator, int count, LatencyEstimator::RunTime run_time) {
  for (int i = 0; i < count; ++i) estimator.record_run(run_time);
}

TEST(LatencyEstimator, AFunctionIsEligibleAfterOneFastRunEvenIfTheFirstWasCold) {
  LatencyEstimator estimator;
  estimator.record_run(50ms);
  EXPECT_FALSE(estimator.is_batch_eligible(start_time));
  estimator.record_run(100us);
  EXPECT_TRUE(estimator.is_batch_eligible(start_time));
}

TEST(LatencyEstimator, OneSlowRunDoesNotEndEligibilityButASeriesDoes) {
  LatencyEstimator estimator;
  record_runs(estimator, 8, 100us);
  estimator.record_run(1s);
  EXPECT_TRUE(estimator.is_batch_eligible(start_time));
  record_runs(estimator, 50, 3ms);
  EXPECT_FALSE(estimator.is_batch_eligible(start_time));
}

TEST(LatencyEstimator, OnlySlowFailuresCount) {
  LatencyEstimator estimator;
  record_runs(estimator, 8, 100us);
  for (int i = 0; i < 50; ++i) estimator.record_failure(4ms);
  EXPECT_TRUE(estimator.is_batch_eligible(start_time));
  for (int i = 0; i < 50; ++i) estimator.record_failure(6ms);
  EXPECT_FALSE(estimator.is_batch_eligible(start_time));
}

TEST(LatencyEstimator, ALargeResultOrAnUndrainedBatchEndsEligibility) {
  LatencyEstimator estimator;
  record_runs(estimator, 8, 100us);
  estimator.begin_overdue_run();
  EXPECT_FALSE(estimator.is_batch_eligible(start_time));
  estimator.end_overdue_run();
  EXPECT_TRUE(estimator.is_batch_eligible(start_time));
  estimator.record_result_bytes(65'537);
  EXPECT_FALSE(estimator.is_batch_eligible(start_time));
}

TEST(LatencyEstimator, FrequentBatchTimeoutsSuspendAFunctionAndRareOnesDoNot) {
  LatencyEstimator estimator;
  for (int i = 0; i < 20; ++i) {
    record_runs(estimator, 100, 100us);
    estimator.record_batch_timeout(start_time);
  }
  EXPECT_TRUE(estimator.is_batch_eligible(start_time));
  estimator.record_batch_timeout(start_time);
  estimator.record_batch_timeout(start_time);
  EXPECT_FALSE(estimator.is_batch_eligible(start_time));
  EXPECT_TRUE(estimator.is_batch_eligible(start_time + 1s));
}

TEST(AdaptiveConcurrencyLimit, GrowsOnlyWithABacklogAndWithoutQueueingInTheServer) {
  AdaptiveConcurrencyLimit limit;
  const auto get_limit_after = [&](Clock::duration latency, bool has_backlog) {
    for (int i = 0; i < 2000; ++i) limit.record_batch(latency, 1ms, has_backlog);
    return limit.get_limit(100us);
  };
  EXPECT_EQ(get_limit_after(1ms, false), AdaptiveConcurrencyLimit::min_limit);
  EXPECT_EQ(get_limit_after(2ms, true), AdaptiveConcurrencyLimit::min_limit);
  EXPECT_EQ(get_limit_after(1ms, true), AdaptiveConcurrencyLimit::max_limit);
  EXPECT_EQ(get_limit_after(2ms, true), AdaptiveConcurrencyLimit::min_limit);
}

TEST(AdaptiveConcurrencyLimit, StartsHigherWithADistantServer) {
  EXPECT_EQ(AdaptiveConcurrencyLimit().get_limit(100us), 1);
  EXPECT_EQ(AdaptiveConcurrencyLimit().get_limit(10ms), 2);
}

}  // namespace
}  // namespace spindle::call
