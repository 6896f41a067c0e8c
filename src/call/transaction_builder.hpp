#pragma once

#include <span>

#include "call/call_plan.hpp"
#include "call/pipeline.hpp"
#include "call/transaction_statements.hpp"

namespace spindle::call {

/// What the builder must know about a connection.
struct SessionInfo {
  bool is_direct = true;
  std::string_view plan_key;
  std::size_t malloc_threshold_bytes = 0;
};

SessionInfo get_session_info(pg::Connection& connection);

/// Turns planned calls into pipelines. It does no I/O. Thread-safe.
class TransactionBuilder {
 public:
  explicit TransactionBuilder(const CallOptions& options);

  /// Runs `pgarachne.describe_call(request)` as the caller.
  [[nodiscard]] Pipeline build_describe(const PlannedCall& call, std::string_view request, SessionInfo session) const;
  /// A transaction or subtransaction for each call, which is rolled back. All plans must be repeatable, with equal
  /// `plan_key`.
  [[nodiscard]] Pipeline build_reads(std::span<const PlannedCall> calls, SessionInfo session) const;
  /// One transaction for `call`, its commit, and the session reset.
  [[nodiscard]] Pipeline build_committed(const PlannedCall& call, SessionInfo session) const;
  /// One transaction for all `calls`, which stays open until the pipeline from `build_commit` runs.
  [[nodiscard]] Pipeline build_open(std::span<const PlannedCall> calls, SessionInfo session) const;
  [[nodiscard]] Pipeline build_commit(std::span<const PlannedCall> calls, SessionInfo session) const;

 private:
  static TransactionMode get_transaction_mode(std::span<const PlannedCall> calls);
  void add_begin(Pipeline& pipeline, TransactionMode mode, std::size_t index) const;
  /// The start of a transaction: the role, its settings, and the request settings of the first call.
  void add_role(Pipeline& pipeline, std::span<const PlannedCall> calls, std::size_t first_index,
                SessionInfo& session) const;
  void add_calls(Pipeline& pipeline, std::span<const PlannedCall> calls, std::size_t first_index,
                 SessionInfo& session) const;
  void add_identity(Pipeline& pipeline, const PlannedCall& call, std::size_t index, bool is_read_only) const;
  void add_call_settings(Pipeline& pipeline, const PlannedCall& call, std::size_t index) const;

  bool has_replicas_;
  std::string api_prefix_;
  std::string public_path_;
  TransactionStatements statements_;
};

}  // namespace spindle::call
