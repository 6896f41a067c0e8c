#pragma once

#include "async/task.hpp"
#include "base/time.hpp"

namespace spindle::async {

/// Suspends the caller. The event loop resumes one such caller in each of its iterations, in order of arrival, so a
/// burst of them delays other work by the time of one. It also resumes those whose `deadline` has passed, which must
/// not decrease from one call to the next.
Task<> yield_with_low_priority(Instant deadline);

}  // namespace spindle::async
