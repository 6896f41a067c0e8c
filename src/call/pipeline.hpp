#pragma once

#include <array>
#include <cstdint>
#include <forward_list>
#include <optional>
#include <string>
#include <vector>

#include "call/call.hpp"
#include "pg/connection.hpp"

namespace spindle::call {

/// The parts of a transaction, in order.
enum class Stage : std::uint8_t {
  pooler_reset,
  begin,
  discard_plans,
  role_settings,
  identity,
  catalog_check,
  describe,
  call_settings,
  hook,
  reserve_key,
  call,
  files,
  read_trace,
  end_transaction,
  reset,
  full_reset,
  read_after,
  sync,
};

/// One statement of a pipeline.
struct Step {
  static constexpr std::size_t max_params = 8;

  [[nodiscard]] pg::Params get_params() const { return std::span(params).first(param_count); }

  Stage stage = Stage::sync;
  std::size_t call_index = 0;
  const pg::Statement* statement = nullptr;
  std::array<std::string_view, max_params> params;
  std::size_t param_count = 0;
  /// Replaces `params` in the call of a typed function.
  std::optional<pg::TypedParams> typed_params;
  std::span<const pg::BinaryParam> binary_params;
};

/// The statements of one round trip. After an error PostgreSQL skips the rest, so no check needs a round trip of its
/// own. The steps refer to the builder, the calls and their plans.
struct Pipeline {
  enum class Ending : std::uint8_t {
    /// Each transaction is rolled back, or runs only the gateway's own SQL.
    rollback,
    commit,
    /// The transaction stays open, for another pipeline to commit.
    open,
  };

  Ending ending = Ending::rollback;
  /// It contains a COMMIT that can change something.
  bool commits_effects = false;
  /// The new value of pg::SessionState::malloc_threshold_bytes, or zero.
  std::size_t malloc_threshold_bytes = 0;
  std::vector<Step> steps;
  /// Owns the parameters that were computed for this pipeline.
  std::forward_list<std::string> storage;
};

/// Why a pipeline stopped.
struct PipelineError {
  Stage stage = Stage::sync;
  std::size_t call_index = 0;
  /// PostgreSQL's error. If the connection was lost without one, only `message` is set.
  pg::Diagnostic diagnostic;
  /// Replaces `diagnostic` when the gateway itself stopped the pipeline.
  std::optional<Error> gateway_error;
  /// ErrorCode::timeout after CALL_TIMEOUT, or ErrorCode::cancelled after a client disconnect.
  std::optional<ErrorCode> interruption;
  /// A COMMIT with effects had been sent, so losing the connection makes the outcome unknown.
  bool is_commit_sent = false;
  /// No connection could be acquired. The pool has logged the cause.
  bool is_outage = false;
  bool is_standby = false;
  bool is_direct_connection = false;
};

struct TimedRun {
  std::size_t call_index = 0;
  /// By PostgreSQL's clock.
  std::chrono::microseconds run_time{};
};

struct PipelineResult {
  /// The results of the first calls. After an `error` they are valid only if each call had its own transaction.
  std::vector<Value> values;
  std::optional<PipelineError> error;
  /// Counts towards MAX_RESPONSE_BYTES.
  std::size_t result_bytes = 0;
  /// With DB_READ_HOSTS, the value of X-Read-After after a commit with effects.
  std::string read_after;
  /// Of the reads that were rolled back.
  TimedRun slowest_run;
};

}  // namespace spindle::call
