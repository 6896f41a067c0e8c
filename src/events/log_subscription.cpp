#include "events/log_subscription.hpp"

#include "async/event_loop.hpp"
#include "events/log_feed.hpp"
#include "json/writer.hpp"
#include "telemetry/metric_definitions.hpp"

namespace spindle::events {
namespace {

Error make_reader_cancelled_error() { return {ErrorCode::cancelled, "The client disconnected"}; }

/// A page of sparse events has a run for each of them, which would be too many buffers for one write.
void concatenate_runs(std::vector<EventRun>& runs) {
  if (runs.empty() || runs.front().channel == change_channel) return;
  for (const EventRun& run : std::span(runs).subspan(1)) runs.front().text += run.text;
  runs.resize(1);
}

}  // namespace

LogSubscription::LogSubscription(std::shared_ptr<LogFeed> feed, LogSubscriptionRequest request)
    : feed_(std::move(feed)), request_(std::move(request)), reader_(std::make_shared<Reader>()) {
  reader_->loop = &async::EventLoop::current();
}

LogSubscription::~LogSubscription() {
  reader_->on_wakeup = nullptr;
  const std::scoped_lock lock(feed_->mutex_);
  feed_->replay_buffer_.leave(reader_, Clock::now());
  --feed_->subscription_count_;
}

async::Task<Status> LogSubscription::start(async::Cancellation& cancellation) {
  if (Status status = co_await wait_for_poll(cancellation); !status) co_return status;
  {
    const std::scoped_lock lock(feed_->mutex_);
    feed_->replay_buffer_.join_at_end(reader_, request_.channels);
    cursor_ = feed_->head_;
  }
  if (!request_.last_event_id) co_return Status{};
  co_return co_await resume(*request_.last_event_id);
}

/// After a poll that started later than this call, the feed is at or past any ID that another gateway has sent.
async::Task<Status> LogSubscription::wait_for_poll(async::Cancellation& cancellation) {
  std::optional<std::uint64_t> poll_number;
  while (!cancellation.is_requested()) {
    const std::uint64_t generation = feed_->progress_.get_generation();
    {
      const std::scoped_lock lock(feed_->mutex_);
      if (feed_->state_ != ListenerState::live) co_return std::unexpected(feed_->end_reason_);
      if (!poll_number) poll_number = feed_->request_poll();
      if (feed_->finished_poll_ >= *poll_number) co_return Status{};
    }
    co_await feed_->progress_.wait(generation, never, &cancellation);
  }
  co_return std::unexpected(make_reader_cancelled_error());
}

async::Task<Status> LogSubscription::resume(std::string last_event_id) {
  const std::optional<LogCursor> requested = feed_->id_codec_->decode(last_event_id);
  Result<bool> can_resume = requested.has_value();
  if (requested && *requested != cursor_) can_resume = co_await load_page(*requested, feed_->options_.retention);
  if (!can_resume) co_return std::unexpected(can_resume.error());
  has_gap_ = !*can_resume;
  if (!has_gap_) set_cursor(*requested);
  metrics::event_log_resumes.add({feed_->database_, has_gap_ ? "gap" : "resumed"});
  co_return Status{};
}

/// The page ends at or before the feed's head, and PostgreSQL verifies both ends. So the events of the log and those in
/// memory cannot come from the two sides of a failover.
async::Task<Result<bool>> LogSubscription::load_page(LogCursor after, std::optional<Duration> max_age) {
  json::Writer channels;
  channels.begin_array();
  for (const std::string& channel : request_.channels) channels.string(channel);
  const std::string channels_json = channels.end_array().take();
  PageRequest request{
      .after = after, .channels_json = channels_json, .max_age = max_age, .caller_key = request_.caller_key};
  {
    const std::scoped_lock lock(feed_->mutex_);
    request.until = feed_->head_;
  }
  auto page = co_await feed_->store_.read_page(request, *feed_->id_codec_);
  if (!page) {
    metrics::event_log_errors.add({feed_->database_});
    co_return std::unexpected(page.error());
  }
  if (*page) replay_page_ = std::make_unique<LogPage>(std::move(**page));
  co_return page->has_value();
}

async::Task<Result<Batch>> LogSubscription::read_batch(async::Cancellation& cancellation) {
  replay_bytes_ = 0;
  while (!cancellation.is_requested()) {
    if (replay_page_) {
      if (Batch batch = take_replay_page(); batch.event_count > 0) co_return batch;
    }
    if (Result<Batch> batch = take_buffered_batch(); !batch || !batch->is_overrun) co_return batch;
    const Result<bool> is_loaded = co_await load_page(cursor_, std::nullopt);
    if (!is_loaded) co_return std::unexpected(is_loaded.error());
    if (!*is_loaded)
      co_return std::unexpected(Error{ErrorCode::unavailable, "The event log no longer has the unread events"});
  }
  co_return std::unexpected(make_reader_cancelled_error());
}

Batch LogSubscription::take_replay_page() {
  const std::unique_ptr<LogPage> page = std::move(replay_page_);
  set_cursor(page->end);
  concatenate_runs(page->runs);
  Batch batch{.event_count = page->event_count};
  for (EventRun& run : page->runs) {
    replay_bytes_ += run.text.capacity();
    batch.buffers.emplace_back(batch.runs.emplace_back(std::make_shared<const EventRun>(std::move(run)))->text);
  }
  return batch;
}

Result<Batch> LogSubscription::take_buffered_batch() {
  const std::scoped_lock lock(feed_->mutex_);
  if (feed_->state_ != ListenerState::live) return std::unexpected(feed_->end_reason_);
  Batch batch = feed_->replay_buffer_.take_batch(*reader_);
  if (reader_->cursor == feed_->head_.position) {
    cursor_ = feed_->head_;
  } else if (!batch.runs.empty()) {
    cursor_ = {batch.runs.back()->last, batch.runs.back()->last_batch_id};
  }
  return batch;
}

void LogSubscription::set_cursor(LogCursor cursor) {
  const std::scoped_lock lock(feed_->mutex_);
  cursor_ = cursor;
  reader_->cursor = cursor.position;
}

void LogSubscription::set_event_callback(std::function<void()> on_wakeup) { reader_->on_wakeup = std::move(on_wakeup); }

bool LogSubscription::is_backlog_within(std::size_t event_count) {
  const std::scoped_lock lock(feed_->mutex_);
  reader_->wakeup_pending = false;
  return feed_->state_ == ListenerState::live && !ReplayBuffer::has_backlog_above(*reader_, event_count);
}

std::string LogSubscription::make_resume_id() const { return feed_->id_codec_->encode_with_nonce(cursor_); }

ListenerState LogSubscription::get_listener_state() const {
  const std::scoped_lock lock(feed_->mutex_);
  return feed_->state_;
}

}  // namespace spindle::events
