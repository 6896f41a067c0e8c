#pragma once

#include <optional>
#include <span>

#include "call/call_plan.hpp"
#include "call/pipeline.hpp"
#include "pg/pool/pool.hpp"

namespace spindle::call {

/// Sends pipelines on one leased connection and reads their replies. The destructor returns the connection to the
/// pool, after a rollback and a reset in the background if the session is dirty.
class PipelineRunner {
 public:
  /// `calls` must outlive the runner. Results beyond `max_result_bytes` fail, unless their commit has been sent.
  PipelineRunner(pg::Lease lease, std::span<const PlannedCall> calls, const CallOptions& options,
                 std::size_t max_result_bytes);
  PipelineRunner(const PipelineRunner&) = delete;
  PipelineRunner& operator=(const PipelineRunner&) = delete;
  ~PipelineRunner();

  pg::Lease& get_lease() { return lease_; }

  void send(Pipeline pipeline);
  /// Reads replies until the pipeline has ended. Fails only with ErrorCode::timeout or ErrorCode::cancelled, after
  /// which it may be called again.
  async::Task<Status> read_replies(Instant deadline, async::Cancellation* cancellation = nullptr);
  /// Reads replies, and interrupts the pipeline after CALL_TIMEOUT or on `cancellation`.
  async::Task<> wait_for_completion(async::Cancellation* cancellation);
  /// Asks PostgreSQL to stop, and reads the remaining replies.
  async::Task<> interrupt(ErrorCode reason);

  [[nodiscard]] std::optional<ErrorCode> get_interruption() const { return interruption_; }
  PipelineResult& get_result() { return result_; }

 private:
  [[nodiscard]] const Step& get_current_step() const;
  void queue_steps();
  void handle_reply(pg::Rows rows);
  void handle_success(const Step& step, pg::Rows rows);
  void handle_server_error(pg::Diagnostic diagnostic);
  void record_latency(const Step& step, const pg::Rows& rows);
  void add_result_bytes(std::size_t bytes);
  PipelineError& set_error();
  void abort_pipeline(Error error);
  void handle_lost_connection(std::string cause);
  void finish();

  pg::Lease lease_;
  std::span<const PlannedCall> calls_;
  const CallOptions& options_;
  std::size_t max_result_bytes_;

  Pipeline pipeline_;
  Instant sent_at_;
  std::size_t step_index_ = 0;
  bool is_finished_ = false;
  /// The pipeline has large parameters, which `read_replies` has yet to send.
  bool is_send_deferred_ = false;
  bool is_streaming_rows_ = false;
  bool is_committed_ = false;
  /// The call whose run time includes a catalog check, and so is not a sample of its function's latency.
  std::optional<std::size_t> checked_call_index_;
  /// Set when an idempotency key is in use. The call's own statement then aborts the pipeline.
  std::optional<Error> key_error_;
  std::optional<ErrorCode> interruption_;
  /// The time from the start of the current transaction to the end of its latest call, by PostgreSQL's clock.
  std::chrono::microseconds transaction_age_{};
  PipelineResult result_;
};

}  // namespace spindle::call
