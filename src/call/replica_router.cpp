#include "call/replica_router.hpp"

#include <algorithm>

#include "call/caller_key.hpp"
#include "config/settings.hpp"
#include "pg/replicas/read_after.hpp"
#include "telemetry/metric_definitions.hpp"

namespace spindle::call {
namespace {

constexpr std::size_t write_time_count = 65'536;
/// An asynchronous commit is flushed within three times wal_writer_delay, which is at most 10 s.
constexpr Duration write_time_retention = 31s;
/// A function that a standby cannot run stays on the primary for this long.
constexpr Duration primary_only_time = 10s;

/// Assigns a route to calls, and releases it.
class RouteGuard {
 public:
  RouteGuard(std::span<PlannedCall> calls, const pg::ReplicaRoute& route) : calls_(calls), route_(route) {
    for (PlannedCall& call : calls_) call.route = &route;
  }
  RouteGuard(const RouteGuard&) = delete;
  RouteGuard& operator=(const RouteGuard&) = delete;
  ~RouteGuard() {
    for (PlannedCall& call : calls_) call.route = nullptr;
    route_.replicas->release_route(route_);
  }

 private:
  std::span<PlannedCall> calls_;
  const pg::ReplicaRoute& route_;
};

/// A retry, and a call that verifies the catalog, need the catalog as it is now.
bool is_replica_candidate(const PlannedCall& call) {
  return call.plan->is_repeatable && !call.call->requires_primary && !call.has_private_plans &&
         !call.plan->needs_catalog_check(call.started_at);
}

bool can_run_on_standby(const PlannedCall& call) {
  return call.plan->description.transaction.isolation_level != catalog::IsolationLevel::serializable &&
         call.started_at >= call.plan->primary_only_until.load();
}

/// DB_LOGIN_FUNCTION can write. The credential holds the time of that, so no gateway needs X-Read-After for it.
bool has_just_signed_in(const auth::Identity& identity, WallTime now) {
  constexpr Duration max_rounding_error = 1s;
  return identity.signed_in_at && !identity.is_from_provider &&
         !pg::is_replicated(*identity.signed_in_at, now - max_rounding_error);
}

/// Unlogged tables are 0A000, functions like `pg_current_wal_lsn` 55000, and `pg_current_xact_id` 25006.
bool is_unsupported_on_standby(const pg::Diagnostic& diagnostic) {
  return diagnostic.sqlstate == "0A000" || diagnostic.sqlstate == "55000" || diagnostic.sqlstate == "25006";
}

}  // namespace

ReplicaRouter::ReplicaRouter(const config::Settings& settings, pg::Pool& primary_pool, Dispatcher& dispatcher)
    : call_timeout_(settings.call_timeout),
      has_login_function_(!settings.db_login_function.empty()),
      dispatcher_(dispatcher),
      replicas_(settings, primary_pool),
      write_times_(write_time_count) {
  for (std::atomic<Instant>& write_time : write_times_) write_time = Instant::min();
}

async::Task<PipelineResult> ReplicaRouter::run(std::span<PlannedCall> calls, DispatchMode mode, AttemptState& attempt) {
  if (const auto route = select_route(calls)) {
    const RouteGuard guard(calls, *route);
    if (auto result = co_await run_on_replica(calls, mode, attempt, *route)) co_return std::move(*result);
  }
  const PlannedCall& call = calls.front();
  ResponseMetadata* const metadata = call.context->response_metadata;
  // A notice can start the response, and so send its headers, before the commit.
  const bool may_respond_early = metadata != nullptr && call.call->on_notice && call.plan->has_effects;
  std::string previous_read_after;
  if (may_respond_early) {
    previous_read_after =
        std::exchange(metadata->read_after, pg::make_timed_read_after(WallClock::now() + call_timeout_));
  }
  PipelineResult result = co_await dispatcher_.run(calls, mode, attempt);
  if (may_respond_early) metadata->read_after = std::move(previous_read_after);
  attempt.read_after = std::move(result.read_after);
  co_return result;
}

void ReplicaRouter::record_outcome(const RequestContext& context, std::span<const Outcome> outcomes,
                                   const AttemptState& attempt) {
  const auto has_error = [&](ErrorCode code) {
    return std::ranges::any_of(
        outcomes, [&](const Outcome& outcome) { return !outcome.result && outcome.result.error().code == code; });
  };
  const bool is_committed = outcomes.front().result && attempt.is_commit_sent;
  const bool is_unknown = has_error(ErrorCode::outcome_unknown);
  // A duplicate counts, because the reply to the first request may have been lost, with its header.
  if (!is_committed && !is_unknown && !has_error(ErrorCode::duplicate_request)) return;

  // A write with an unknown outcome can still be running, until its statement_timeout.
  const Duration remaining_time = is_unknown ? call_timeout_ : 0s;
  const Instant written_at = Clock::now() + remaining_time;
  std::atomic<Instant>& write_time = get_write_time(context);
  Instant previous = write_time.load();
  while (previous < written_at && !write_time.compare_exchange_weak(previous, written_at)) {
  }

  ResponseMetadata* const metadata = context.response_metadata;
  if (metadata == nullptr) return;
  std::string read_after = is_committed && !attempt.read_after.empty()
                               ? attempt.read_after
                               : pg::make_timed_read_after(WallClock::now() + remaining_time);
  if (read_after > metadata->read_after) metadata->read_after = std::move(read_after);
}

std::optional<pg::ReplicaRoute> ReplicaRouter::select_route(std::span<const PlannedCall> calls) {
  if (!std::ranges::all_of(calls, is_replica_candidate)) return std::nullopt;
  const auto use_primary = [&](std::string_view reason) {
    metrics::primary_reads.add({reason}, static_cast<double>(calls.size()));
    return std::nullopt;
  };
  if (!std::ranges::all_of(calls, can_run_on_standby)) return use_primary("function");

  const RequestContext& context = *calls.front().context;
  const Instant now = Clock::now();
  replicas_.record_use(context.identity->database, now);
  const WallTime wall_time = WallClock::now();
  const auto min_position = pg::parse_read_after(context.read_after, wall_time);
  if (!min_position || (has_login_function_ && has_just_signed_in(*context.identity, wall_time)))
    return use_primary("own_write");
  const Instant written_at = get_write_time(context);
  pg::ReadRequirement requirement{.started_at = now, .min_position = *min_position};
  if (written_at > now - write_time_retention) requirement.written_at = written_at;
  auto route = replicas_.select_route(context.identity->login, requirement);
  if (!route) return use_primary(written_at > now - pg::max_replica_lag ? "own_write" : "no_replica");
  return route;
}

async::Task<std::optional<PipelineResult>> ReplicaRouter::run_on_replica(std::span<PlannedCall> calls,
                                                                         DispatchMode mode, AttemptState& attempt,
                                                                         const pg::ReplicaRoute& route) {
  const auto count_reads = [&](std::string_view result) {
    metrics::replica_reads.add({route.name, result}, static_cast<double>(calls.size()));
  };
  PipelineResult result = co_await dispatcher_.run(calls, mode, attempt);
  if (!result.error) {
    count_reads("answered");
    co_return result;
  }
  const PipelineError& error = *result.error;
  const std::optional<ErrorCode> code = error.gateway_error ? error.gateway_error->code : error.interruption;
  // A call that is too slow for a working replica would only load the primary too.
  const bool is_slow =
      error.interruption == ErrorCode::timeout && replicas_.get_health(route) == pg::ReplicaSet::Health::usable;
  count_reads(code == ErrorCode::conflict ? "behind" : "failed");
  if (is_slow || code == ErrorCode::cancelled) co_return result;

  if (error.is_outage && code != ErrorCode::conflict && code != ErrorCode::timeout) {
    replicas_.record_connect_failure(route, calls.front().get_identity().login);
  } else if (is_unsupported_on_standby(error.diagnostic)) {
    calls[error.call_index].plan->primary_only_until = Clock::now() + primary_only_time;
  }
  co_return std::nullopt;
}

std::atomic<Instant>& ReplicaRouter::get_write_time(const RequestContext& context) {
  return write_times_[get_caller_key(context).value % write_times_.size()];
}

}  // namespace spindle::call
