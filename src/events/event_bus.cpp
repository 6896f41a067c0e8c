#include "events/event_bus.hpp"

#include <format>
#include <map>
#include <mutex>

#include "async/event_loop.hpp"
#include "events/channel_listener.hpp"
#include "events/subscription.hpp"

namespace spindle::events {

struct EventBus::State {
  Result<std::unique_ptr<Subscription>> join(const std::string& database, std::span<const std::string> channels);

  /// Stops a listener without readers if the listener limit is reached. Requires `mutex`.
  Status ensure_listener_capacity();

  const EventBusOptions options;
  pg::Pool& pool;

  std::mutex mutex;
  /// By database. A listener is owned by its task and its subscriptions.
  std::map<std::string, std::weak_ptr<ChannelListener>> listeners;
  bool is_draining = false;
};

Status EventBus::State::ensure_listener_capacity() {
  std::erase_if(listeners, [](const auto& entry) {
    const auto listener = entry.second.lock();
    return !listener || listener->has_ended();
  });
  const std::size_t max_listeners = options.max_total_connections / 2;
  if (listeners.size() < max_listeners) return {};
  for (const auto& [database, entry] : listeners) {
    const auto listener = entry.lock();
    if (!listener || listener->stop_if_unused()) return {};
  }
  return std::unexpected(Error{.code = ErrorCode::unavailable,
                               .message = std::format("Too many databases with event streams: each needs a LISTEN "
                                                      "connection, and the limit is {}, half of DB_MAX_TOTAL_CONNS={}",
                                                      max_listeners, options.max_total_connections),
                               .retry_after_seconds = 5});
}

Result<std::unique_ptr<Subscription>> EventBus::State::join(const std::string& database,
                                                            std::span<const std::string> channels) {
  std::unique_lock lock(mutex);
  if (is_draining) return std::unexpected(make_shutdown_error());
  const auto reader = std::make_shared<Reader>();
  reader->loop = &async::EventLoop::current();
  auto listener = listeners[database].lock();
  const bool is_running = listener && listener->join(reader, channels);
  if (!is_running) {
    if (Status status = ensure_listener_capacity(); !status) return std::unexpected(std::move(status.error()));
    listeners[database] = listener = std::make_shared<ChannelListener>(database);
    listener->join(reader, channels);
  }
  lock.unlock();

  if (!is_running) async::spawn(ChannelListener::run(listener, pool, options.heartbeat));
  return std::make_unique<Subscription>(std::move(listener), reader);
}

EventBus::EventBus(EventBusOptions options, pg::Pool& pool) : state_(std::make_unique<State>(options, pool)) {}

EventBus::~EventBus() = default;

async::Task<Result<std::unique_ptr<Subscription>>> EventBus::subscribe(std::string database,
                                                                       std::vector<std::string> channels,
                                                                       std::optional<std::string> last_event_id,
                                                                       async::Cancellation& disconnect_token) {
  auto subscription = state_->join(database, channels);
  if (!subscription) co_return std::unexpected(subscription.error());
  const Status started = co_await (*subscription)->start(std::move(last_event_id), disconnect_token);
  if (!started) co_return std::unexpected(started.error());
  co_return subscription;
}

void EventBus::drain() {
  const std::scoped_lock lock(state_->mutex);
  state_->is_draining = true;
  for (const auto& [database, entry] : state_->listeners) {
    if (const auto listener = entry.lock()) listener->drain();
  }
}

}  // namespace spindle::events
