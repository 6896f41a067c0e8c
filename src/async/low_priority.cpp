#include "async/low_priority.hpp"

#include <list>

#include "async/event_loop.hpp"
#include "async/signal.hpp"

namespace spindle::async {
namespace {

struct LowPriorityWaiter {
  Signal* resumed;
  Instant deadline;
};

thread_local std::list<LowPriorityWaiter> low_priority_waiters;

void resume_low_priority_waiters() {
  const Instant now = Clock::now();
  for (bool is_first = true; !low_priority_waiters.empty(); is_first = false) {
    const LowPriorityWaiter waiter = low_priority_waiters.front();
    if (!is_first && waiter.deadline > now) {
      EventLoop::current().post(resume_low_priority_waiters);
      return;
    }
    low_priority_waiters.pop_front();
    waiter.resumed->notify();
  }
}

}  // namespace

Task<> yield_with_low_priority(Instant deadline) {
  Signal resumed;
  if (low_priority_waiters.empty()) EventLoop::current().post(resume_low_priority_waiters);
  low_priority_waiters.push_back({&resumed, deadline});
  co_await resumed.wait();
}

}  // namespace spindle::async
