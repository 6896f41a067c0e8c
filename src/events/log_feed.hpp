#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "async/condition_variable.hpp"
#include "async/signal.hpp"
#include "events/event_log.hpp"
#include "events/log_store.hpp"
#include "events/replay_buffer.hpp"

namespace spindle::events {

class LogRetention;

/// Follows one database's event log, and encodes each event once for all readers. Publishers send no notification, so
/// it polls. It runs on the event loop that created it, until it fails or its last subscription ends.
class LogFeed : public std::enable_shared_from_this<LogFeed> {
 public:
  LogFeed(pg::Pool& pool, std::string database, EventLogOptions options);

  static async::Task<> run(std::shared_ptr<LogFeed> self, LogRetention& retention);

  /// Counts a subscription, whose destructor removes it. Returns false if the feed has ended.
  bool add_subscription();
  /// Ends the feed for shutdown.
  void drain();

 private:
  friend class LogSubscription;

  async::Task<Status> follow_log(LogRetention& retention);
  /// Reads up to the log's last position. Returns false for a gap.
  async::Task<Result<bool>> read_new_events(bool expects_events);
  /// Returns the poll's number, or nullopt once the feed has ended.
  std::optional<std::uint64_t> start_poll();
  void append_page(LogPage page);
  /// Returns the number of a poll that starts after this call, and starts it early. Requires `mutex_`.
  std::uint64_t request_poll();
  void end(ListenerState state, Error cause);

  const std::string database_;
  const EventLogOptions options_;
  const LogStore store_;
  async::EventLoop& loop_;
  /// Set before the first poll finishes.
  std::optional<LogIdCodec> id_codec_;
  // These two members are accessed only from `loop_`.
  async::Signal poll_signal_;
  Clock::duration write_pause_{};

  /// Notified when a poll finishes, and when the feed ends.
  async::ConditionVariable progress_;
  mutable std::mutex mutex_;
  /// A reader that falls behind it reads from the log instead.
  ReplayBuffer replay_buffer_{
      {.replay_bytes = std::size_t{1} << 20U, .backlog_bytes = std::size_t{16} << 20U, .linger_duration = 0s}};
  /// The last position in `replay_buffer_`. Written only from `loop_`.
  LogCursor head_;
  std::size_t subscription_count_ = 0;
  std::uint64_t started_poll_ = 0;
  std::uint64_t finished_poll_ = 0;
  ListenerState state_ = ListenerState::live;
  Error end_reason_;
};

}  // namespace spindle::events
