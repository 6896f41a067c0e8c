#include "events/log_feed.hpp"

#include <algorithm>

#include "async/event_loop.hpp"
#include "events/channel_listener.hpp"
#include "events/log_retention.hpp"
#include "telemetry/log.hpp"
#include "telemetry/metric_definitions.hpp"

namespace spindle::events {
namespace {

constexpr Clock::duration busy_poll_interval = 10ms;
constexpr Clock::duration quiet_poll_interval = 25ms;
/// How long the log counts as busy after an event.
constexpr Clock::duration busy_period = 1s;
/// A poll costs PostgreSQL as much as 50 events do. So after one that has found this many, the feed pauses, and the
/// next poll moves a larger batch.
constexpr std::uint64_t large_batch_event_count = 8;
constexpr Clock::duration large_batch_pause = 20ms;
/// Each poll verifies the cursor, so polling can continue after an error. Streams stay open for this long.
constexpr Clock::duration error_grace_period = 2s;
constexpr Clock::duration error_retry_interval = 200ms;

}  // namespace

LogFeed::LogFeed(pg::Pool& pool, std::string database, EventLogOptions options)
    : database_(std::move(database)),
      options_(options),
      store_(pool, database_, options.query_timeout),
      loop_(async::EventLoop::current()) {}

async::Task<> LogFeed::run(std::shared_ptr<LogFeed> self, LogRetention& retention) {
  const async::Cancellation::Callback stop(self->loop_.get_stop_token(), [&self] { self->drain(); });
  Status status;
  try {
    status = co_await self->follow_log(retention);
  } catch (const std::exception& exception) {
    status = std::unexpected(Error{.message = "Unhandled exception in the event log feed", .debug = exception.what()});
  }
  if (status || self->loop_.get_stop_token().is_requested()) co_return;
  log::error(status.error().message, {{"database", self->database_}, {"cause", status.error().debug}});
  self->end(ListenerState::lost, std::move(status.error()));
}

async::Task<Status> LogFeed::follow_log(LogRetention& retention) {
  Instant last_success_time = Instant::min();
  Instant last_event_time = Instant::min();
  bool is_large_batch = false;
  while (const auto poll_number = start_poll()) {
    const Instant start_time = Clock::now();
    const LogCursor previous_head = head_;
    write_pause_ = {};
    const Result<bool> is_continuous = co_await read_new_events(is_large_batch);
    if (!is_continuous) {
      metrics::event_log_errors.add({database_});
      if (Clock::now() > last_success_time + error_grace_period) co_return std::unexpected(is_continuous.error());
      co_await poll_signal_.wait(Clock::now() + error_retry_interval);
      continue;
    }
    if (!*is_continuous) {
      co_return std::unexpected(Error{.code = ErrorCode::unavailable,
                                      .message = "The event log has lost events, as after a failover or a restore",
                                      .retry_after_seconds = 1});
    }
    last_success_time = Clock::now();
    if (head_ != previous_head) {
      last_event_time = last_success_time;
      retention.record_activity(database_);
      metrics::event_log_position.set({database_}, static_cast<double>(head_.position));
    }
    {
      const std::scoped_lock lock(mutex_);
      finished_poll_ = *poll_number;
    }
    progress_.notify_all();
    const auto interval = last_success_time < last_event_time + busy_period ? busy_poll_interval : quiet_poll_interval;
    is_large_batch = head_.position - previous_head.position >= large_batch_event_count;
    const auto pause = is_large_batch ? std::max(write_pause_, large_batch_pause) : write_pause_;
    co_await poll_signal_.wait(std::max(start_time + interval, last_success_time + pause));
  }
  co_return Status{};
}

async::Task<Result<bool>> LogFeed::read_new_events(bool expects_events) {
  const bool is_first_poll = !id_codec_;
  if (is_first_poll) {
    const auto secret = co_await store_.open();
    if (!secret) co_return std::unexpected(secret.error());
    id_codec_.emplace(*secret);
  }
  auto moved_page = co_await store_.advance(head_, expects_events, *id_codec_);
  if (!moved_page) co_return std::unexpected(moved_page.error());
  const LogCursor log_head = moved_page->end;
  if (is_first_poll || moved_page->event_count > 0) append_page(std::move(*moved_page));
  while (head_ != log_head) {
    auto page = co_await store_.read_page({.after = head_, .until = log_head}, *id_codec_);
    if (!page) co_return std::unexpected(page.error());
    if (!*page) co_return false;
    append_page(std::move(**page));
  }
  co_return true;
}

std::optional<std::uint64_t> LogFeed::start_poll() {
  const std::scoped_lock lock(mutex_);
  if (subscription_count_ == 0 && state_ == ListenerState::live) state_ = ListenerState::lost;
  if (state_ != ListenerState::live) return std::nullopt;
  // Frees the channels that have no reader.
  replay_buffer_.take_changes(Clock::now());
  return ++started_poll_;
}

void LogFeed::append_page(LogPage page) {
  std::unique_lock lock(mutex_);
  std::vector<ReaderPtr> readers = replay_buffer_.append_runs(std::move(page.runs), page.end.position);
  head_ = page.end;
  lock.unlock();
  write_pause_ = wake_readers(std::move(readers));
}

bool LogFeed::add_subscription() {
  const std::scoped_lock lock(mutex_);
  if (state_ != ListenerState::live) return false;
  ++subscription_count_;
  return true;
}

std::uint64_t LogFeed::request_poll() {
  loop_.post([self = shared_from_this()] { self->poll_signal_.notify(); });
  return started_poll_ + 1;
}

void LogFeed::drain() { end(ListenerState::draining, make_shutdown_error()); }

void LogFeed::end(ListenerState state, Error cause) {
  const std::scoped_lock lock(mutex_);
  if (state_ != ListenerState::live) return;
  state_ = state;
  end_reason_ = std::move(cause);
  wake_readers(replay_buffer_.get_readers());
  progress_.notify_all();
}

}  // namespace spindle::events
