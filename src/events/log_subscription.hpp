#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "async/cancellation.hpp"
#include "async/task.hpp"
#include "base/result.hpp"
#include "base/time.hpp"
#include "events/batch.hpp"
#include "events/event_id_codec.hpp"

namespace spindle::events {

class LogFeed;
struct LogPage;
struct Reader;

struct LogSubscriptionRequest {
  /// Nonempty, without duplicates.
  std::vector<std::string> channels;
  std::optional<std::string> last_event_id;
  /// Identifies the caller, for a fair share of the pool during a replay.
  std::size_t caller_key = 0;
};

/// One reader's cursor in a database's event log. It reads from the feed's memory, and from the log, a page at a time,
/// while it is behind. It may be used only on the thread that created it.
class LogSubscription {
 public:
  /// `feed` must have counted the subscription.
  LogSubscription(std::shared_ptr<LogFeed> feed, LogSubscriptionRequest request);
  LogSubscription(const LogSubscription&) = delete;
  LogSubscription& operator=(const LogSubscription&) = delete;
  ~LogSubscription();

  /// Completes once every event that committed before the call has a position.
  async::Task<Status> start(async::Cancellation& cancellation);
  /// Whether resuming from `last_event_id` was impossible.
  [[nodiscard]] bool starts_with_gap() const { return has_gap_; }

  /// `on_wakeup` runs when the feed ends, and for the first new event after each `read_batch` or `is_backlog_within`.
  void set_event_callback(std::function<void()> on_wakeup);
  /// Returns an empty batch if the reader has caught up. An Error is final: the feed has ended, or the log no longer
  /// has the unread events.
  async::Task<Result<Batch>> read_batch(async::Cancellation& cancellation);
  /// The size of the replayed events that only this reader holds in memory, until its next `read_batch`.
  [[nodiscard]] std::size_t get_replay_bytes() const { return replay_bytes_; }
  /// Whether the feed is running and at most `event_count` events are unread.
  bool is_backlog_within(std::size_t event_count);

  /// Returns an ID that resumes after the last batch read.
  [[nodiscard]] std::string make_resume_id() const;
  [[nodiscard]] ListenerState get_listener_state() const;

 private:
  async::Task<Status> wait_for_poll(async::Cancellation& cancellation);
  async::Task<Status> resume(std::string last_event_id);
  /// Reads the page after `after` into `replay_page_`. Returns false for a gap.
  async::Task<Result<bool>> load_page(LogCursor after, std::optional<Duration> max_age);
  Batch take_replay_page();
  Result<Batch> take_buffered_batch();
  void set_cursor(LogCursor cursor);

  std::shared_ptr<LogFeed> feed_;
  const LogSubscriptionRequest request_;
  std::shared_ptr<Reader> reader_;
  LogCursor cursor_;
  /// Loaded, and not yet returned by `read_batch`.
  std::unique_ptr<LogPage> replay_page_;
  std::size_t replay_bytes_ = 0;
  bool has_gap_ = false;
};

}  // namespace spindle::events
