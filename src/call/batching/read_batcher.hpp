#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "call/batching/overdue_batch.hpp"
#include "call/transaction_builder.hpp"
#include "pg/pool/pool.hpp"

namespace spindle::async {
class Signal;
}

namespace spindle::call {

/// Calls with the same value run well on one connection.
std::size_t get_affinity(const CallPlan& plan);

/// Most of a short call's cost is waking processes. So the short reads that wait on one thread at the same moment share
/// a round trip, each in its own transaction or subtransaction.
///
/// No call fails or waits long because of another. If a batch times out, its unanswered calls run again unbatched, and
/// their first run ends unread. That is safe because these transactions are rolled back.
class ReadBatcher {
 public:
  ReadBatcher(const CallOptions& options, pg::Pool& pool, const TransactionBuilder& builder)
      : options_(options), pool_(pool), builder_(builder) {}

  static bool is_batchable(const PlannedCall& call);

  struct Outcome {
    /// Empty when the call must run unbatched after all.
    std::optional<PipelineResult> result;
    /// Set if the reason is a timeout. It expects the unbatched run's time, for `call_index`.
    std::shared_ptr<OverdueBatch> overdue_batch;
    std::size_t call_index = 0;
  };

  async::Task<Outcome> run_call(const PlannedCall& call);

  struct QueuedCall;
  struct Queue;

 private:
  void spawn_dispatch_loop(const pg::UserPoolPtr& user_pool, Queue& queue);
  async::Task<> run_dispatch_loop(pg::UserPoolPtr user_pool);
  async::Task<> execute_batch(std::vector<QueuedCall*> batch, pg::Lease lease, Queue& queue, async::Signal& resumed);

  const CallOptions& options_;
  pg::Pool& pool_;
  const TransactionBuilder& builder_;
};

}  // namespace spindle::call
