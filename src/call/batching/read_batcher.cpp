#include "call/batching/read_batcher.hpp"

#include <algorithm>
#include <deque>
#include <unordered_map>

#include "async/signal.hpp"
#include "async/sleep.hpp"
#include "call/batching/adaptive_concurrency_limit.hpp"
#include "call/pipeline_runner.hpp"
#include "call/replica_connection.hpp"
#include "pg/replicas/replica_set.hpp"
#include "telemetry/metric_definitions.hpp"

namespace spindle::call {

struct ReadBatcher::QueuedCall {
  const PlannedCall& call;
  Instant queued_at = Clock::now();
  Outcome outcome;
  async::Signal finished;
};

/// The calls of one thread that wait for a connection of one user pool.
struct ReadBatcher::Queue {
  std::deque<QueuedCall*> calls;
  AdaptiveConcurrencyLimit concurrency_limit;
  std::size_t loop_count = 0;
  /// A new dispatch loop will read the queue after the event loop has handled the other requests that are ready.
  bool is_dispatch_scheduled = false;
};

namespace {

using QueuedCall = ReadBatcher::QueuedCall;
using RunTime = LatencyEstimator::RunTime;

constexpr std::size_t max_batch_size = 16;
/// For the sum of the typical run times in a batch.
constexpr RunTime max_batch_run_time = 1600us;
/// How far back the queue is searched for calls that fit a batch.
constexpr std::size_t max_search_depth = 256;
/// The queue has no per-caller fairness, so after this long its calls go to the pool, which has.
constexpr Duration max_queue_time = 200ms;
constexpr Duration acquire_timeout = 100ms;
/// A batch that has timed out is cancelled after this much more time, which costs its connection.
constexpr Duration drain_timeout = 100ms;

thread_local std::unordered_map<const pg::UserPool*, ReadBatcher::Queue> queues;
/// Not in a queue, which exists only while it has calls.
constinit thread_local BatchTimeout batch_timeout;

const pg::UserPoolPtr& get_user_pool(const PlannedCall& call) {
  return call.route != nullptr ? call.route->user_pool : call.get_identity().login;
}

/// The call of a batch on a replica that needs the latest WAL position.
const PlannedCall& find_strictest_call(const std::vector<QueuedCall*>& batch) {
  return std::ranges::max(batch, {},
                          [](const QueuedCall* queued) { return queued->call.route->selection.min_position; })
      ->call;
}

Clock::duration get_round_trip_time(const pg::UserPool& user_pool) {
  return std::min<Clock::duration>(pg::get_min_round_trip_time(user_pool), 1s);
}

/// Removes the first call and others that may share its plans. They are grouped by role, because a change of role makes
/// PostgreSQL plan queries under row-level security again.
std::vector<QueuedCall*> take_next_batch(std::deque<QueuedCall*>& queue) {
  std::vector<QueuedCall*> batch;
  batch.reserve(max_batch_size);
  RunTime run_time{};
  const auto has_capacity = [&](RunTime limit) { return batch.size() < max_batch_size && run_time < limit; };
  const auto end = std::next(queue.begin(), static_cast<std::ptrdiff_t>(std::min(queue.size(), max_search_depth)));
  const QueuedCall& first = *queue.front();
  const auto is_compatible = [&](const QueuedCall* other) {
    return other != nullptr && other->call.plan->plan_key_hash == first.call.plan->plan_key_hash;
  };
  for (auto leader = queue.begin(); leader != end && has_capacity(max_batch_run_time / 2); ++leader) {
    if (!is_compatible(*leader)) continue;
    const std::size_t role_hash = (*leader)->call.plan->role_hash;
    for (auto next = leader; next != end && has_capacity(max_batch_run_time); ++next) {
      if (!is_compatible(*next) || (*next)->call.plan->role_hash != role_hash) continue;
      run_time += (*next)->call.plan->latency.get_typical_run_time();
      batch.push_back(std::exchange(*next, nullptr));
    }
  }
  queue.erase(std::remove(queue.begin(), end, nullptr), end);
  return batch;
}

template <class Calls>
void resume_callers(const Calls& calls) {
  for (QueuedCall* const queued : calls) queued->finished.notify();
}

/// Resumes, for an unbatched run, the calls that have waited too long or are no longer eligible.
void evict_unbatchable_calls(std::deque<QueuedCall*>& queue) {
  const Instant now = Clock::now();
  if (!queue.empty() && now - queue.front()->queued_at > max_queue_time) resume_callers(std::exchange(queue, {}));
  const auto end = std::next(queue.begin(), static_cast<std::ptrdiff_t>(std::min(queue.size(), max_search_depth)));
  const auto evict = [&](QueuedCall* queued) {
    const bool is_evicted = !queued->call.plan->latency.is_batch_eligible(now);
    if (is_evicted) queued->finished.notify();
    return is_evicted;
  };
  queue.erase(std::remove_if(queue.begin(), end, evict), end);
}

void count_batched_calls(std::string_view result, std::size_t call_count) {
  if (call_count > 0) metrics::shared_calls.add({result}, static_cast<double>(call_count));
}

/// Reads the remaining replies of a batch that has timed out, to find which of `overdue_calls` was slow. PostgreSQL
/// buffers its replies, so until then it can be any of them. Their requests may have ended, so this uses only their
/// plans.
async::Task<> drain_batch(PipelineRunner& runner, std::span<const PlannedCall> calls, std::size_t first_overdue_index,
                          OverdueBatch& overdue_batch) {
  const auto overdue_calls = calls.subspan(first_overdue_index);
  for (const PlannedCall& call : overdue_calls) call.plan->latency.begin_overdue_run();
  const bool is_drained = (co_await runner.read_replies(Clock::now() + drain_timeout)).has_value();
  if (!is_drained) co_await runner.interrupt(ErrorCode::timeout);
  const Instant now = Clock::now();
  for (const PlannedCall& call : overdue_calls) call.plan->latency.end_overdue_run();

  const PipelineResult& result = runner.get_result();
  if (result.error) {
    LatencyEstimator& latency = calls[result.error->call_index].plan->latency;
    is_drained ? latency.record_batch_timeout(now) : latency.record_batch_abort(now);
  } else {
    const auto [index, run_time] = result.slowest_run;
    const PlanPtr& plan = calls[index].plan;
    overdue_batch.record_first_run({index, run_time, {plan, &plan->latency}});
  }
}

}  // namespace

std::size_t get_affinity(const CallPlan& plan) { return plan.is_repeatable ? plan.plan_key_hash : ~plan.role_hash; }

bool ReadBatcher::is_batchable(const PlannedCall& call) {
  // A read that its replica may not be ready for would make its whole batch run on the primary.
  if (call.route != nullptr && !call.route->selection.is_caught_up) return false;
  // A second run would repeat the notices. A catalog check can take milliseconds. Large binary parameters are sent
  // in blocking mode, which the batch timeout cannot interrupt.
  return call.plan->is_repeatable && !call.call->on_notice && call.call->uploads.empty() &&
         !call.call->webhook_request && call.call->read_trace == nullptr && !call.has_private_plans &&
         call.plan->latency.is_batch_eligible(call.started_at) && !call.plan->needs_catalog_check(call.started_at);
}

async::Task<ReadBatcher::Outcome> ReadBatcher::run_call(const PlannedCall& call) {
  const pg::UserPoolPtr& user_pool = get_user_pool(call);
  Queue& queue = queues[user_pool.get()];
  QueuedCall queued{call};
  queue.calls.push_back(&queued);
  try {
    spawn_dispatch_loop(user_pool, queue);
  } catch (const std::bad_alloc&) {
    queue.calls.pop_back();
    throw;
  }
  co_await queued.finished.wait();
  co_return std::move(queued.outcome);
}

void ReadBatcher::spawn_dispatch_loop(const pg::UserPoolPtr& user_pool, Queue& queue) {
  if (queue.calls.empty() || queue.is_dispatch_scheduled) return;
  if (queue.loop_count < queue.concurrency_limit.get_limit(get_round_trip_time(*user_pool))) {
    async::spawn(run_dispatch_loop(user_pool));
  }
}

async::Task<> ReadBatcher::run_dispatch_loop(pg::UserPoolPtr user_pool) {
  Queue& queue = queues[user_pool.get()];
  ++queue.loop_count;
  queue.is_dispatch_scheduled = true;
  co_await async::yield();
  queue.is_dispatch_scheduled = false;
  while (queue.loop_count <= queue.concurrency_limit.get_limit(get_round_trip_time(*user_pool))) {
    evict_unbatchable_calls(queue.calls);
    if (queue.calls.empty()) break;
    std::vector<QueuedCall*> batch = take_next_batch(queue.calls);
    spawn_dispatch_loop(user_pool, queue);
    const pg::AcquireOptions options{.requester = {.affinity = get_affinity(*batch.front()->call.plan)},
                                     .timeout = acquire_timeout,
                                     .is_short = true};
    auto lease =
        co_await (batch.front()->call.route != nullptr ? acquire_replica_lease(find_strictest_call(batch), options)
                                                       : pool_.acquire(user_pool, options));
    if (!lease || !(*lease)->is_direct()) {
      // Unbatched, each call waits in the pool's fair queue and gets its own error.
      resume_callers(batch);
      resume_callers(std::exchange(queue.calls, {}));
      break;
    }
    async::Signal resumed;
    async::spawn(execute_batch(std::move(batch), std::move(*lease), queue, resumed));
    co_await resumed.wait();
  }
  if (--queue.loop_count == 0) queues.erase(user_pool.get());
}

/// After it has notified `resumed`, `batch`, `queue` and the calls' requests may be gone.
async::Task<> ReadBatcher::execute_batch(std::vector<QueuedCall*> batch, pg::Lease lease, Queue& queue,
                                         async::Signal& resumed) {
  std::vector<PlannedCall> calls;
  std::optional<PipelineRunner> runner;
  std::size_t completed_count = 0;
  std::shared_ptr<OverdueBatch> overdue_batch;
  try {
    const Clock::duration round_trip_time = get_round_trip_time(*get_user_pool(batch.front()->call));
    Clock::duration baseline_latency = round_trip_time;
    calls.reserve(batch.size());
    for (const QueuedCall* const queued : batch) {
      calls.push_back(queued->call);
      baseline_latency += queued->call.plan->latency.get_typical_run_time();
    }
    Pipeline pipeline = builder_.build_reads(calls, get_session_info(*lease));
    runner.emplace(std::move(lease), calls, options_, options_.max_response_bytes);
    runner->send(std::move(pipeline));
    const Instant sent_at = Clock::now();
    const bool is_complete =
        (co_await runner->read_replies(sent_at + round_trip_time + batch_timeout.get_timeout(sent_at))).has_value();
    const Clock::duration latency = Clock::now() - sent_at;
    if (is_complete) batch_timeout.record_batch(latency - round_trip_time);
    queue.concurrency_limit.record_batch(latency, baseline_latency, !queue.calls.empty());

    PipelineResult& result = runner->get_result();
    for (Value& value : result.values) {
      PipelineResult own_result{.result_bytes = value.json().size()};
      own_result.values.push_back(std::move(value));
      batch[completed_count++]->outcome.result = std::move(own_result);
    }
    if (is_complete && result.error && result.error->diagnostic.severity == "ERROR") {
      // The error is one call's own. PostgreSQL has skipped the calls behind it, which join the next batch.
      result.error->call_index = 0;
      batch[completed_count++]->outcome.result = PipelineResult{.error = std::move(result.error)};
      count_batched_calls("sent_again", batch.size() - completed_count);
      queue.calls.insert_range(queue.calls.begin(), std::span(batch).subspan(completed_count));
      batch.resize(completed_count);
    }
    if (!is_complete) {
      overdue_batch = std::make_shared<OverdueBatch>(batch_timeout, batch.size());
      for (std::size_t index = completed_count; index < batch.size(); ++index) {
        batch[index]->outcome = {.overdue_batch = overdue_batch, .call_index = index};
      }
    }
    count_batched_calls("answered", completed_count);
    count_batched_calls("sent_again", batch.size() - completed_count);
  } catch (const std::bad_alloc&) {
    overdue_batch.reset();
  }
  for (PlannedCall& call : calls) call.record = nullptr;
  // The dispatch loop goes first, so that PostgreSQL runs the next batch while the callers write their responses.
  resumed.notify();
  resume_callers(batch);
  if (overdue_batch) co_await drain_batch(*runner, calls, completed_count, *overdue_batch);
}

}  // namespace spindle::call
