#pragma once

#include <atomic>
#include <optional>
#include <span>
#include <vector>

#include "call/dispatcher.hpp"
#include "pg/replicas/replica_set.hpp"

namespace spindle::call {

/// Sends reads to the servers of DB_READ_HOSTS, and keeps each caller's writes visible to it. Thread-safe.
///
/// A replica's error is never a call's outcome, because it may be due to lag or to recovery: the call runs again on
/// the primary. That is safe because only repeatable calls go to a replica.
class ReplicaRouter {
 public:
  ReplicaRouter(const config::Settings& settings, pg::Pool& primary_pool, Dispatcher& dispatcher);

  /// Spawns the background tasks on the current event loop.
  void start() { replicas_.start(); }

  /// Like `Dispatcher::run`.
  async::Task<PipelineResult> run(std::span<PlannedCall> calls, DispatchMode mode, AttemptState& attempt);
  /// Called with the `outcomes` of one transaction. If it has or may have committed effects, records that for
  /// the caller's reads, and sets X-Read-After.
  void record_outcome(const RequestContext& context, std::span<const Outcome> outcomes, const AttemptState& attempt);

 private:
  std::optional<pg::ReplicaRoute> select_route(std::span<const PlannedCall> calls);
  /// Nullopt if the calls must run again on the primary.
  async::Task<std::optional<PipelineResult>> run_on_replica(std::span<PlannedCall> calls, DispatchMode mode,
                                                            AttemptState& attempt, const pg::ReplicaRoute& route);
  std::atomic<Instant>& get_write_time(const RequestContext& context);

  const Duration call_timeout_;
  const bool has_login_function_;
  Dispatcher& dispatcher_;
  pg::ReplicaSet replicas_;
  /// When each caller last wrote, by a hash of the caller. A collision can only send a read to the primary.
  std::vector<std::atomic<Instant>> write_times_;
};

}  // namespace spindle::call
