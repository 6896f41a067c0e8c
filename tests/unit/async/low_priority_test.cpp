#include "async/low_priority.hpp"

#include <gtest/gtest.h>

#include <string>

#include "async/event_loop.hpp"
#include "async/sleep.hpp"

namespace spindle::async {
namespace {

Task<> append_with_low_priority(std::string& order, char label, Instant deadline) {
  co_await yield_with_low_priority(deadline);
  order += label;
}

Task<> append_in_each_iteration(std::string& order, Instant deadline) {
  for (const char label : {'a', 'b', 'c'}) spawn(append_with_low_priority(order, label, deadline));
  for (int iteration = 0; iteration < 5; ++iteration) {
    co_await yield();
    order += '.';
  }
}

std::string get_resumption_order(Instant deadline) {
  std::string order;
  EventLoop().run(append_in_each_iteration(order, deadline));
  return order;
}

TEST(LowPriority, ResumesOneCallerInEachIterationInOrderOfArrival) {
  EXPECT_EQ(get_resumption_order(never), ".a.b.c..");
}

TEST(LowPriority, ResumesAllCallersWhoseDeadlineHasPassed) {
  EXPECT_EQ(get_resumption_order(Clock::now()), ".abc....");
}

}  // namespace
}  // namespace spindle::async
