#include "pg/listener.hpp"

#include <algorithm>
#include <array>

#include "async/event_loop.hpp"
#include "base/crypto.hpp"
#include "base/text.hpp"
#include "pg/quote.hpp"

namespace spindle::pg {
namespace {

/// Limits how long one burst occupies the event loop.
constexpr std::size_t max_batch_bytes = std::size_t{256} * 1024;
constexpr std::size_t notification_overhead_bytes = 64;
/// Keeps a short heartbeat from treating a busy server as dead.
constexpr Duration min_query_timeout = 1500ms;
constexpr Duration delivery_probe_timeout = 3s;

Error make_connection_lost_error(const Error& cause) {
  return {.code = ErrorCode::unavailable,
          .message = "The LISTEN connection was lost",
          .retry_after_seconds = 1,
          .debug = cause.code == ErrorCode::timeout ? "Timed out waiting for a response from the server"
                                                    : cause.get_cause()};
}

}  // namespace

Listener::Listener(Lease lease, Duration heartbeat) : connection_(std::move(lease)), heartbeat_(heartbeat) {}

async::Task<Result<Listener>> Listener::open(Pool& pool, std::string database, Duration heartbeat) {
  auto lease = co_await pool.acquire_for_listening(database);
  if (!lease) co_return std::unexpected(lease.error());
  Listener listener(std::move(*lease), heartbeat);
  Status status = co_await listener.check_primary();
  if (status && !listener.connection_->is_direct())
    status = co_await listener.verify_notification_delivery(pool, database);
  if (!status) co_return std::unexpected(status.error());
  co_return std::move(listener);
}

async::Task<Result<std::vector<Notification>>> Listener::receive(async::Cancellation& interrupt) {
  if (auto notifications = co_await read_notifications(); !notifications.empty()) co_return notifications;
  // Half a heartbeat here, plus a query timeout of 1.5 heartbeats, gives the documented two heartbeats.
  Status status = co_await connection_->receive(last_receive_time_ + heartbeat_ / 2, &interrupt);
  if (!status && status.error().code == ErrorCode::timeout) {
    status = co_await check_primary();
    if (!status) co_return std::unexpected(status.error());
  }
  if (!status && status.error().code != ErrorCode::cancelled)
    co_return std::unexpected(make_connection_lost_error(status.error()));
  co_return co_await read_notifications();
}

async::Task<std::vector<Notification>> Listener::read_notifications() {
  std::vector<Notification> notifications;
  for (std::size_t bytes = 0; bytes < max_batch_bytes;) {
    if (auto next = connection_->take_notification()) {
      bytes += next->payload.size() + notification_overhead_bytes;
      notifications.push_back(std::move(*next));
      continue;
    }
    // One read returns only a few kilobytes of a burst. An error here recurs in the next `receive`.
    if (notifications.empty() || connection_->is_idle_and_open() || !co_await connection_->receive(Clock::now() + 1ms))
      break;
  }
  if (!notifications.empty()) last_receive_time_ = Clock::now();
  co_return notifications;
}

async::Task<Status> Listener::execute_for_channels(std::string_view command, std::span<const std::string> channels) {
  if (channels.empty()) co_return Status{};
  for (const std::string& channel : channels) connection_->send(text::concat({command, quote_identifier(channel)}));
  const auto result = co_await finish_statements();
  co_return result ? Status{} : std::unexpected(result.error());
}

/// Sends a sync, and returns the last statement's rows once all statements have committed.
async::Task<Result<Rows>> Listener::finish_statements() {
  connection_->sync();
  const Instant deadline = Clock::now() + std::max(heartbeat_ * 3 / 2, min_query_timeout);
  Rows last_rows;
  while (true) {
    auto reply = co_await connection_->next(deadline, &async::EventLoop::current().get_stop_token());
    if (!reply) co_return std::unexpected(make_connection_lost_error(reply.error()));
    if (reply->get_kind() == Rows::Kind::failed)
      co_return std::unexpected(make_connection_lost_error({.debug = reply->get_diagnostic().message}));
    if (reply->get_kind() == Rows::Kind::synced) break;
    last_rows = std::move(*reply);
  }
  last_receive_time_ = Clock::now();
  co_return last_rows;
}

async::Task<Status> Listener::check_primary() {
  connection_->send("SELECT pg_catalog.pg_is_in_recovery()");
  const auto rows = co_await finish_statements();
  if (!rows) co_return std::unexpected(rows.error());
  if (rows->get_value(0, 0) == "f") co_return Status{};
  co_return std::unexpected(
      Error{ErrorCode::unavailable,
            "LISTEN requires the primary server, but this server is a standby. Set DB_LISTEN_HOST to the primary"});
}

/// A pooler in transaction mode accepts LISTEN, but drops notifications. It would forward the listener's own, which
/// arrive within its transaction, so the probe is sent from a second connection.
async::Task<Status> Listener::verify_notification_delivery(Pool& pool, std::string database) {
  auto sender = co_await pool.acquire_for_listening(std::move(database));
  if (!sender) co_return std::unexpected(sender.error());
  const std::array channel{"pgspindle_probe_" + crypto::encode_hex(crypto::generate_random_bytes(8))};
  if (Status listening = co_await listen(channel); !listening) co_return listening;

  const Instant deadline = Clock::now() + delivery_probe_timeout;
  const auto notify_result = co_await (*sender)->query("NOTIFY " + channel.front(), {}, deadline);
  if (!notify_result) co_return std::unexpected(make_connection_lost_error(notify_result.error()));
  while (co_await connection_->receive(deadline, &async::EventLoop::current().get_stop_token())) {
    while (const auto notification = connection_->take_notification()) {
      if (notification->channel == channel.front()) co_return co_await unlisten(channel);
    }
  }
  std::ignore = co_await unlisten(channel);
  co_return std::unexpected(
      Error{ErrorCode::unavailable,
            "A test notification was not delivered, which indicates a pooler in transaction mode. "
            "Set DB_LISTEN_HOST and DB_LISTEN_PORT to PostgreSQL itself"});
}

}  // namespace spindle::pg
