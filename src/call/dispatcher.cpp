#include "call/dispatcher.hpp"

#include <algorithm>
#include <limits>

#include "call/call_errors.hpp"
#include "call/caller_key.hpp"
#include "call/observation/call_record.hpp"
#include "call/pipeline_runner.hpp"
#include "call/replica_connection.hpp"
#include "json/view.hpp"

namespace spindle::call {
namespace {

/// The check shares a round trip with its call's function, which may be slow.
constexpr Duration max_catalog_check_wait = 10ms;

/// Null unless all of `calls`, which belong to one request, may be cancelled.
async::Cancellation* get_cancellation(std::span<const PlannedCall> calls) {
  return std::ranges::all_of(calls, &PlannedCall::is_cancellable) ? calls.front().context->cancellation : nullptr;
}

pg::Requester make_requester(std::span<const PlannedCall> calls) {
  // Writes take the locks that calls wait for, so an atomic batch is scheduled as its first write.
  const auto first_write =
      std::ranges::find_if(calls, [](const PlannedCall& call) { return call.plan && !call.plan->is_read_only; });
  const PlannedCall& call = first_write == calls.end() ? calls.front() : *first_write;
  const CallerKey caller = get_caller_key(*call.context);
  if (call.plan && call.evaluation == nullptr) {
    const bool is_download = call.call->files != nullptr;
    return {.caller_key = caller.value,
            .function_key = call.plan->function_hash,
            .affinity = get_affinity(*call.plan) + (is_download ? 1 : 0),
            .is_bulk = is_download};
  }
  // The gateway's own queries must not wait behind the same caller's blocked calls, so they count as another caller.
  const std::string_view sql = call.plan ? std::string_view(call.evaluation->sql) : "describe";
  return {.caller_key = ~caller.value,
          .function_key = std::hash<std::string_view>{}(sql),
          .affinity = call.plan ? call.plan->role_hash : 0,
          .may_use_reserve = true};
}

bool is_short_call(std::span<const PlannedCall> calls) {
  const PlannedCall& call = calls.front();
  return calls.size() == 1 && call.plan && call.call->files == nullptr && call.plan->latency.is_short();
}

PipelineResult make_acquire_failure(Error error) {
  const bool is_outage = error.code != ErrorCode::cancelled;
  return {.error = PipelineError{.gateway_error = std::move(error), .is_outage = is_outage}};
}

/// Counts the single calls in progress on this thread. A call that is alone has nothing to be batched with.
class ActiveCallCounter {
 public:
  ActiveCallCounter() { ++active_count; }
  ActiveCallCounter(const ActiveCallCounter&) = delete;
  ActiveCallCounter& operator=(const ActiveCallCounter&) = delete;
  ~ActiveCallCounter() { --active_count; }

  [[nodiscard]] static bool has_concurrent_calls() { return active_count > 1; }

 private:
  static inline thread_local std::size_t active_count = 0;
};

}  // namespace

Dispatcher::Dispatcher(const CallOptions& options, pg::Pool& pool) : options_(options), pool_(pool), builder_(options) {
  if (options.is_read_batching_enabled) read_batcher_.emplace(options, pool, builder_);
}

async::Task<PipelineResult> Dispatcher::run(std::span<const PlannedCall> calls, DispatchMode mode,
                                            AttemptState& attempt) {
  if (mode == DispatchMode::single) return run_single(calls.front(), attempt);
  return mode == DispatchMode::reads ? run_reads(calls, attempt) : run_with_deferred_commit(calls, attempt);
}

async::Task<PipelineResult> Dispatcher::run_single(const PlannedCall& call, AttemptState& attempt) {
  const std::span calls(&call, 1);
  const ActiveCallCounter counter;
  // After a pause, one call of a burst verifies the catalog. Otherwise each would, unbatched, on the whole pool.
  std::optional<async::SingleFlight<std::monostate>::Handle> catalog_check;
  if (call.plan->needs_catalog_check(call.started_at)) {
    catalog_check.emplace(catalog_checks_.join(call.get_identity().database));
    if (!catalog_check->is_leader()) co_await catalog_check->wait(Clock::now() + max_catalog_check_wait);
  }
  if (read_batcher_ && ActiveCallCounter::has_concurrent_calls() && ReadBatcher::is_batchable(call) &&
      attempt.max_result_bytes == options_.max_response_bytes) {
    enter_phase(calls, Phase::pool_wait);
    ReadBatcher::Outcome outcome = co_await read_batcher_->run_call(call);
    if (outcome.result) co_return std::move(*outcome.result);
    PipelineResult result = co_await run_reads(calls, attempt);
    if (outcome.overdue_batch && !result.error) {
      outcome.overdue_batch->record_second_run(outcome.call_index, result.slowest_run.run_time);
    }
    co_return result;
  }
  if (call.plan->is_repeatable) co_return co_await run_reads(calls, attempt);

  auto lease = co_await acquire_connection(calls);
  if (!lease) co_return make_acquire_failure(std::move(lease.error()));
  Pipeline pipeline = builder_.build_committed(call, get_session_info(**lease));
  PipelineRunner runner(std::move(*lease), calls, options_, attempt.max_result_bytes);
  attempt.is_commit_sent = pipeline.commits_effects;
  runner.send(std::move(pipeline));
  co_await wait_for_completion(runner, calls, get_cancellation(calls));
  co_return std::move(runner.get_result());
}

async::Task<PipelineResult> Dispatcher::run_reads(std::span<const PlannedCall> calls, AttemptState& attempt) {
  auto lease = co_await acquire_connection(calls);
  if (!lease) co_return make_acquire_failure(std::move(lease.error()));
  Pipeline pipeline = builder_.build_reads(calls, get_session_info(**lease));
  PipelineRunner runner(std::move(*lease), calls, options_, attempt.max_result_bytes);
  runner.send(std::move(pipeline));
  co_await wait_for_completion(runner, calls, get_cancellation(calls));
  co_return std::move(runner.get_result());
}

async::Task<PipelineResult> Dispatcher::run_with_deferred_commit(std::span<const PlannedCall> calls,
                                                                 AttemptState& attempt) {
  auto lease = co_await acquire_connection(calls);
  if (!lease) co_return make_acquire_failure(std::move(lease.error()));
  const SessionInfo session = get_session_info(**lease);
  Pipeline pipeline = builder_.build_open(calls, session);
  Pipeline commit = builder_.build_commit(calls, session);
  PipelineRunner runner(std::move(*lease), calls, options_, attempt.max_result_bytes);
  PipelineResult& result = runner.get_result();
  async::Cancellation* const cancellation = get_cancellation(calls);
  runner.send(std::move(pipeline));
  co_await wait_for_completion(runner, calls, cancellation);
  if (result.error) co_return std::move(result);

  FileSink* const files = calls.back().call->files;
  Status accepted;
  if (const auto reason = runner.get_interruption()) accepted = std::unexpected(make_interruption_error(*reason));
  if (accepted && files != nullptr) accepted = co_await files->finish();
  if (accepted && cancellation != nullptr && cancellation->is_requested()) {
    accepted = std::unexpected(make_cancelled_error());
  }
  if (!accepted) {
    result.error = PipelineError{.call_index = calls.size() - 1, .gateway_error = std::move(accepted.error())};
    co_return std::move(result);
  }
  attempt.is_commit_sent = commit.commits_effects;
  runner.send(std::move(commit));
  co_await wait_for_completion(runner, calls, nullptr);
  co_return std::move(result);
}

async::Task<PipelineResult> Dispatcher::describe_call(const PlannedCall& call, std::string_view request) {
  const std::span calls(&call, 1);
  auto lease = co_await acquire_connection(calls);
  if (!lease) co_return make_acquire_failure(std::move(lease.error()));
  Pipeline pipeline = builder_.build_describe(call, request, get_session_info(**lease));
  PipelineRunner runner(std::move(*lease), calls, options_, std::numeric_limits<std::size_t>::max());
  runner.send(std::move(pipeline));
  co_await wait_for_completion(runner, calls, get_cancellation(calls));
  PipelineResult& result = runner.get_result();
  if (!result.error && call.get_identity().credential == auth::Credential::basic) {
    if (const json::View role = json::View::from_trusted(result.values.front().json())["role"]) {
      runner.get_lease().record_login_settings(role["settings"].get_raw());
    }
  }
  co_return std::move(result);
}

async::Task<Result<pg::Lease>> Dispatcher::acquire_connection(std::span<const PlannedCall> calls) {
  async::Cancellation* const cancellation = get_cancellation(calls);
  if (cancellation != nullptr && cancellation->is_requested()) co_return std::unexpected(make_cancelled_error());
  enter_phase(calls, Phase::pool_wait);
  const PlannedCall& call = calls.front();
  const pg::AcquireOptions options{
      .requester = make_requester(calls), .cancellation = cancellation, .is_short = is_short_call(calls)};
  co_return co_await (call.route != nullptr ? acquire_replica_lease(call, options)
                                            : pool_.acquire(call.get_identity().login, options));
}

async::Task<> Dispatcher::wait_for_completion(PipelineRunner& runner, std::span<const PlannedCall> calls,
                                              async::Cancellation* cancellation) const {
  const pg::ReplicaRoute* const route = calls.front().route;
  return route != nullptr ? wait_for_replica(runner, *route, Clock::now() + options_.call_timeout, cancellation)
                          : runner.wait_for_completion(cancellation);
}

}  // namespace spindle::call
