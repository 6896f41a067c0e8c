#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "async/task.hpp"
#include "call/call.hpp"

namespace spindle::async {
class Quota;
}
namespace spindle::catalog {
struct FunctionInfo;
}
namespace spindle::config {
struct Settings;
}
namespace spindle::pg {
class Pool;
}

namespace spindle::call {

class Observer;

/// The only path from a caller to PostgreSQL. It applies the role, the claims, the role's settings, DB_PRE_REQUEST,
/// timeouts and retries, and maps and logs errors. Thread-safe. Arguments must outlive the returned task.
class Executor {
 public:
  /// `batch_result_memory` bounds the results that unfinished batches hold.
  Executor(const config::Settings& settings, pg::Pool& pool, async::Quota& batch_result_memory);
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;
  ~Executor();

  /// One call in one transaction. Returns after its commit.
  async::Task<Outcome> execute(const RequestContext& context, const Call& call);
  /// In order, each in its own transaction.
  async::Task<std::vector<Outcome>> execute_each(const RequestContext& context, std::span<const Call> calls);
  /// In order, in one transaction. After a failure the other calls have ErrorCode::rolled_back.
  async::Task<std::vector<Outcome>> execute_atomically(const RequestContext& context, std::span<const Call> calls);

  /// Checks that the caller may upload to `method`, and counts a call towards the rate limits. Runs neither the method
  /// nor DB_PRE_REQUEST. Returns its overloads, of which those that the caller may call come first.
  async::Task<Result<std::vector<catalog::FunctionInfo>>> authorize(const RequestContext& context, std::string method);

  /// Runs the gateway's own SQL read-only as the caller, for what must not be a method that callers can name.
  /// `expression` returns json or jsonb, and may use `$1`, which is `params` as jsonb.
  async::Task<Result<Value>> evaluate(const RequestContext& context, std::string expression, std::string params = "{}");

  /// For what happens to a request outside the executor.
  Observer& get_observer();

  /// Expires idempotency keys and maintains the replicas' pools until the loop stops. Spawn it once.
  async::Task<> maintain();

 private:
  struct Components;

  async::Task<std::vector<Outcome>> execute_batch(const RequestContext& context, std::span<const Call> calls,
                                                  bool is_atomic);

  std::unique_ptr<Components> components_;
};

}  // namespace spindle::call
