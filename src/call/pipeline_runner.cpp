#include "call/pipeline_runner.hpp"

#include <algorithm>
#include <boost/endian/conversion.hpp>

#include "base/bytes.hpp"
#include "call/call_errors.hpp"
#include "call/observation/observer.hpp"
#include "pg/session_reset.hpp"

namespace spindle::call {
namespace {

/// A function can catch a cancel, and a cancel that arrives between two statements is lost. So it is repeated, and
/// finally the server process is terminated. Only PostgreSQL's reply shows whether the call committed.
constexpr int max_cancel_count = 4;
constexpr Duration cancel_interval = 200ms;
constexpr Duration termination_timeout = 2s;
/// A cancel costs the connection, so after a client disconnect a call may first run until this age.
constexpr Duration min_age_to_cancel = 100ms;

/// See pg::Connection::send_blocking.
constexpr std::size_t max_nonblocking_param_bytes = std::size_t{2} << 20U;

std::size_t count_binary_param_bytes(const Pipeline& pipeline) {
  std::size_t bytes = 0;
  for (const Step& step : pipeline.steps) {
    for (const pg::BinaryParam& param : step.binary_params) bytes += param.value.size();
  }
  return bytes;
}

/// A binary `interval` holds microseconds, then days and months.
std::chrono::microseconds parse_interval(std::string_view interval) {
  const bool is_under_one_day = interval.find_first_not_of('\0', sizeof(std::int64_t)) == std::string_view::npos;
  return is_under_one_day ? std::chrono::microseconds(boost::endian::load_big_s64(as_unsigned_bytes(interval))) : 24h;
}

std::optional<Error> get_key_error(const pg::Rows& reservation, bool is_anonymous) {
  const std::string_view state = reservation.get_value(0, 0);
  if (state == "reserved") return std::nullopt;
  if (state == "reused") {
    return Error{ErrorCode::idempotency_key_reused, "This idempotency key was used for a different request"};
  }
  Error error{ErrorCode::duplicate_request, "This request has already been processed"};
  if (!is_anonymous) error.first_result = reservation.get_value(0, 1);
  return error;
}

}  // namespace

PipelineRunner::PipelineRunner(pg::Lease lease, std::span<const PlannedCall> calls, const CallOptions& options,
                               std::size_t max_result_bytes)
    : lease_(std::move(lease)), calls_(calls), options_(options), max_result_bytes_(max_result_bytes) {
  result_.values.reserve(calls.size());
  lease_->set_notice_callback([this](const pg::Diagnostic& notice) {
    const PlannedCall& call = calls_[get_current_step().call_index];
    // Without a record, the call's request may be gone.
    if (call.record == nullptr) return;
    call.record->observer->observe_notice(call, notice);
    if (call.call->on_notice) call.call->on_notice(notice);
  });
}

PipelineRunner::~PipelineRunner() {
  lease_->set_notice_callback(nullptr);
  if (!is_finished_ || !lease_->get_session_state().is_dirty) return;
  try {
    async::spawn(pg::recover_session(std::move(lease_), needs_full_reset(calls_)));
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the pool closes a dirty connection
  }
}

void PipelineRunner::send(Pipeline pipeline) {
  pipeline_ = std::move(pipeline);
  step_index_ = 0;
  is_finished_ = false;
  sent_at_ = Clock::now();
  enter_phase(calls_, Phase::postgres, sent_at_);
  pg::SessionState& session = lease_->get_session_state();
  session.is_dirty = true;
  session.malloc_threshold_bytes = std::max(session.malloc_threshold_bytes, pipeline_.malloc_threshold_bytes);
  is_send_deferred_ = count_binary_param_bytes(pipeline_) > max_nonblocking_param_bytes;
  if (!is_send_deferred_) queue_steps();
}

void PipelineRunner::queue_steps() {
  for (const Step& step : pipeline_.steps) {
    if (step.typed_params) {
      lease_->send_typed(*step.statement, *step.typed_params, step.binary_params);
    } else {
      lease_->send(*step.statement, step.get_params());
    }
  }
  lease_->sync();
}

async::Task<Status> PipelineRunner::read_replies(Instant deadline, async::Cancellation* cancellation) {
  if (std::exchange(is_send_deferred_, false))
    co_await lease_->send_blocking([this] { queue_steps(); }, sent_at_ + options_.call_timeout);
  while (!is_finished_) {
    const Step& step = get_current_step();
    if (step.stage == Stage::files && !result_.error && !std::exchange(is_streaming_rows_, true)) {
      lease_->enable_single_row_mode();
      calls_[step.call_index].call->files->restart();
    }
    std::optional<pg::Rows> rows = lease_->take_reply();
    if (!rows) {
      Status received = co_await lease_->receive(deadline, cancellation);
      if (received) continue;
      if (received.error().code != ErrorCode::unavailable) co_return received;
      handle_lost_connection(std::move(received.error().debug));
    } else if (rows->get_kind() == pg::Rows::Kind::row) {
      Status added = co_await calls_[step.call_index].call->files->add(*rows);
      if (!added) abort_pipeline(std::move(added.error()));
    } else {
      handle_reply(std::move(*rows));
    }
  }
  co_return Status{};
}

async::Task<> PipelineRunner::wait_for_completion(async::Cancellation* cancellation) {
  const Instant deadline = sent_at_ + options_.call_timeout;
  const Status status = co_await read_replies(deadline, cancellation);
  if (status) co_return;
  const ErrorCode reason = status.error().code;
  if (reason == ErrorCode::cancelled && co_await read_replies(std::min(deadline, sent_at_ + min_age_to_cancel))) {
    co_return;
  }
  co_await interrupt(reason);
}

async::Task<> PipelineRunner::interrupt(ErrorCode reason) {
  interruption_ = reason;
  for (int count = 0; count < max_cancel_count; ++count) {
    lease_->cancel();
    if (co_await read_replies(Clock::now() + cancel_interval)) co_return;
  }
  lease_->terminate();
  if (co_await read_replies(Clock::now() + termination_timeout)) co_return;
  handle_lost_connection("PostgreSQL answered neither the call nor the cancel requests");
}

/// The sync has no step of its own, and belongs to the last.
const Step& PipelineRunner::get_current_step() const {
  return pipeline_.steps[std::min(step_index_, pipeline_.steps.size() - 1)];
}

void PipelineRunner::handle_reply(pg::Rows rows) {
  const pg::Rows::Kind kind = rows.get_kind();
  if (kind == pg::Rows::Kind::synced) {
    lease_.record_round_trip(Clock::now() - sent_at_);
    finish();
    return;
  }
  if (kind == pg::Rows::Kind::complete)
    handle_success(get_current_step(), std::move(rows));
  else if (kind == pg::Rows::Kind::failed && !result_.error)
    handle_server_error(rows.get_diagnostic());
  ++step_index_;
}

void PipelineRunner::handle_success(const Step& step, pg::Rows rows) {
  const PlannedCall& call = calls_[step.call_index];
  switch (step.stage) {
    case Stage::discard_plans: lease_->get_session_state().plan_key = call.get_plan_key(); break;
    case Stage::identity: transaction_age_ = {}; break;
    case Stage::catalog_check:
      if (call.route == nullptr) call.plan->source.catalog->record_version(call.plan->source.catalog_version, sent_at_);
      checked_call_index_ = step.call_index;
      break;
    case Stage::reserve_key:
      key_error_ = get_key_error(rows, call.is_anonymous());
      add_result_bytes(rows.get_value(0, 1).size());
      break;
    case Stage::call: {
      record_latency(step, rows);
      Value value(std::move(rows));
      add_result_bytes(value.json().size());
      if (!is_finished_) result_.values.push_back(std::move(value));
      break;
    }
    case Stage::read_trace: call.call->read_trace->report = rows.get_value(0, 0); break;
    case Stage::describe:
    case Stage::files: result_.values.emplace_back(std::move(rows)); break;
    case Stage::end_transaction: is_committed_ = pipeline_.ending == Pipeline::Ending::commit; break;
    case Stage::full_reset: pg::check_statement_count(*lease_, rows); break;
    case Stage::read_after: result_.read_after = rows.get_value(0, 0); break;
    default: break;
  }
}

void PipelineRunner::handle_server_error(pg::Diagnostic diagnostic) {
  const Clock::duration elapsed = Clock::now() - sent_at_;
  PipelineError& error = set_error();
  error.diagnostic = std::move(diagnostic);
  if (error.diagnostic.sqlstate == sqlstate::key_in_use) error.gateway_error = std::move(key_error_);
  // PostgreSQL's own statement_timeout can fire before the gateway's timer is handled.
  if (!interruption_ && error.diagnostic.sqlstate == "57014" && elapsed >= options_.call_timeout) {
    error.interruption = ErrorCode::timeout;
  }
  if (error.stage == Stage::call && error.call_index == 0) {
    calls_.front().plan->latency.record_failure(elapsed);
  }
  const bool is_fatal = error.diagnostic.severity != "ERROR";
  if (is_fatal || error.stage == Stage::pooler_reset || is_statement_missing(error)) lease_->mark_broken();
  if (is_fatal) finish();
}

void PipelineRunner::record_latency(const Step& step, const pg::Rows& rows) {
  if (rows.get_row_count() == 0) return;
  LatencyEstimator& latency = calls_[step.call_index].plan->latency;
  latency.record_result_bytes(rows.get_value(0, 0).size());
  // Behind a pooler nothing is batched, so a function must never become eligible.
  if (rows.get_column_count() == 1 || !lease_->is_direct()) return;
  const std::chrono::microseconds age = parse_interval(rows.get_value(0, 1));
  const std::chrono::microseconds run_time = age - std::exchange(transaction_age_, age);
  if (step.call_index == checked_call_index_) return;
  latency.record_run(run_time);
  if (run_time > result_.slowest_run.run_time) result_.slowest_run = {step.call_index, run_time};
}

void PipelineRunner::add_result_bytes(std::size_t bytes) {
  result_.result_bytes += bytes;
  // The result of a transaction whose commit has been sent must be reported.
  if (result_.result_bytes > max_result_bytes_ && pipeline_.ending != Pipeline::Ending::commit) {
    abort_pipeline(make_limit_error("The reply", "MAX_RESPONSE_BYTES", options_.max_response_bytes));
  }
}

PipelineError& PipelineRunner::set_error() {
  const Step& step = get_current_step();
  return result_.error.emplace(PipelineError{.stage = step.stage,
                                             .call_index = step.call_index,
                                             .interruption = interruption_,
                                             .is_commit_sent = pipeline_.commits_effects,
                                             .is_standby = lease_->is_standby(),
                                             .is_direct_connection = lease_->is_direct()});
}

/// Replies are still pending, so the pool closes the connection, and PostgreSQL rolls back.
void PipelineRunner::abort_pipeline(Error error) {
  lease_->cancel();
  set_error().gateway_error = std::move(error);
  finish();
}

void PipelineRunner::handle_lost_connection(std::string cause) {
  lease_->cancel();
  // An error that PostgreSQL has already reported remains the cause.
  if (!result_.error) set_error().diagnostic.message = std::move(cause);
  finish();
}

void PipelineRunner::finish() {
  enter_phase(calls_, Phase::none);
  is_finished_ = true;
  if (!result_.error && pipeline_.ending != Pipeline::Ending::open) lease_->get_session_state().is_dirty = false;
  if (is_committed_ && interruption_ && pipeline_.commits_effects) {
    // A cancel ends a commit's wait for its synchronous standby, and PostgreSQL still reports success.
    set_error().gateway_error =
        make_outcome_unknown_error("The commit was interrupted, and may not have reached a synchronous standby");
  } else if (is_committed_) {
    // A failed reset does not fail the call.
    result_.error.reset();
  } else if (result_.error && pipeline_.ending == Pipeline::Ending::rollback) {
    // Nor does a failed rollback.
    result_.error->call_index = result_.values.size();
    if (result_.values.size() == calls_.size()) result_.error.reset();
  }
}

}  // namespace spindle::call
