#include "call/batching/overdue_batch.hpp"

#include <gtest/gtest.h>

namespace spindle::call {
namespace {

/// Three batches of two calls time out, each because its second call takes 15 ms.
struct OverdueBatchScenario {
  explicit OverdueBatchScenario(std::optional<LatencyEstimator::RunTime> second_run_time) {
    function->record_run(100us);
    for (int count = 0; count < 3; ++count) {
      OverdueBatch batch(timeout, 2);
      batch.record_second_run(0, 14ms);
      batch.record_first_run({1, 15ms, function});
      if (second_run_time) batch.record_second_run(1, *second_run_time);
    }
    ended_at = Clock::now();
  }

  BatchTimeout timeout;
  std::shared_ptr<LatencyEstimator> function = std::make_shared<LatencyEstimator>();
  Instant started_at = Clock::now();
  Instant ended_at;
};

TEST(OverdueBatch, ACallThatIsSlowTwiceSuspendsItsFunctionAndLeavesTheTimeout) {
  for (const auto second_run_time : {std::optional(14ms), std::optional<Duration>()}) {
    const OverdueBatchScenario scenario(second_run_time);
    EXPECT_FALSE(scenario.function->is_batch_eligible(scenario.started_at));
    EXPECT_EQ(scenario.timeout.get_timeout(scenario.ended_at), BatchTimeout::min_margin);
  }
}

TEST(OverdueBatch, ASpuriousTimeoutRaisesTheTimeoutForSomeSecondsAndSuspendsNoFunction) {
  const OverdueBatchScenario scenario(200us);
  EXPECT_TRUE(scenario.function->is_batch_eligible(scenario.started_at));
  EXPECT_GT(scenario.timeout.get_timeout(scenario.ended_at), 16ms);
  EXPECT_EQ(scenario.timeout.get_timeout(scenario.ended_at + 15s), BatchTimeout::min_margin);
}

TEST(BatchTimeout, NeverExceedsItsMaximum) {
  BatchTimeout timeout;
  const Instant now = Clock::now();
  timeout.record_batch(40ms);
  for (int count = 0; count < 10; ++count) timeout.record_spurious_timeout(now);
  EXPECT_EQ(timeout.get_timeout(now), BatchTimeout::max_timeout);
}

}  // namespace
}  // namespace spindle::call
