#include "events/log_store.hpp"

#include <array>
#include <format>

#include "async/event_loop.hpp"
#include "base/text.hpp"
#include "events/frame.hpp"
#include "events/replay_buffer.hpp"
#include "pg/session_reset.hpp"

namespace spindle::events {
namespace {

std::string format_interval(Duration duration) { return std::format("'{} milliseconds'", duration / 1ms); }

LogCursor parse_log_cursor(const pg::Rows& rows, int row) {
  const auto parse_column = [&](int column) {
    return static_cast<std::uint64_t>(text::to_integer(rows.get_value(row, column)).value_or(0));
  };
  return {parse_column(0), parse_column(1)};
}

LogPage make_log_page(const pg::Rows& rows, LogIdCodec& id_codec) {
  LogPage page;
  for (int row = 0; row < rows.get_row_count(); ++row) {
    page.end = parse_log_cursor(rows, row);
    if (rows.is_null(row, 2)) continue;
    const std::string_view channel = rows.get_value(row, 2);
    const bool extends_run = channel != change_channel && !page.runs.empty() && page.runs.back().channel == channel &&
                             page.runs.back().last + 1 == page.end.position &&
                             page.runs.back().text.size() < ReplayBuffer::max_run_bytes;
    if (!extends_run) page.runs.push_back({.channel = std::string(channel), .first = page.end.position});
    EventRun& run = page.runs.back();
    run.last = page.end.position;
    run.last_batch_id = page.end.batch_id;
    if (channel == change_channel) {
      run.text = rows.get_value(row, 3);
    } else {
      append_json_event(run.text, id_codec.encode(page.end), channel, rows.get_value(row, 3));
    }
    ++page.event_count;
  }
  return page;
}

Error make_log_unavailable_error(std::string cause) {
  return {.code = ErrorCode::unavailable,
          .message = "A query of the event log failed",
          .retry_after_seconds = 1,
          .debug = std::move(cause)};
}

}  // namespace

async::Task<Result<std::string>> LogStore::open() const {
  const auto rows = co_await run_query("SELECT pgarachne.open_event_log()");
  co_return rows.transform([](const pg::Rows& result) { return std::string(result.get_value(0, 0)); });
}

async::Task<Result<LogPage>> LogStore::advance(LogCursor after, bool expects_events, LogIdCodec& id_codec) const {
  const auto rows = co_await run_query(std::format("SELECT * FROM pgarachne.advance_event_log({}, {}, {})",
                                                   after.position, after.batch_id, expects_events));
  if (!rows) co_return std::unexpected(rows.error());
  co_return make_log_page(*rows, id_codec);
}

async::Task<Result<std::optional<LogPage>>> LogStore::read_page(PageRequest request, LogIdCodec& id_codec) const {
  const std::array params{request.channels_json};
  const auto rows = co_await run_query(
      std::format("SELECT * FROM pgarachne.read_events({}, {}, {}, {}, $1::pg_catalog.jsonb, {})",
                  request.after.position, request.after.batch_id, request.until.position, request.until.batch_id,
                  request.max_age.transform(format_interval).value_or("NULL")),
      params, request.caller_key);
  if (!rows) co_return std::unexpected(rows.error());
  if (rows->get_row_count() == 0) co_return std::nullopt;
  co_return make_log_page(*rows, id_codec);
}

async::Task<Result<std::optional<Duration>>> LogStore::expire_events(Duration retention) const {
  const auto rows =
      co_await run_query(std::format("SELECT CASE WHEN NOT pg_catalog.pg_is_in_recovery() "
                                     "THEN EXTRACT(epoch FROM pgarachne.expire_events({}))::bigint END",
                                     format_interval(retention)));
  if (!rows) co_return std::unexpected(rows.error());
  co_return text::to_integer(rows->get_value(0, 0)).transform([](std::int64_t seconds) {
    return Duration(std::chrono::seconds(seconds));
  });
}

/// A query that times out is not cancelled. The move of a large backlog then still commits, and a later poll succeeds.
async::Task<Result<pg::Rows>> LogStore::run_query(std::string sql, pg::Params params,
                                                  std::optional<std::size_t> caller_key) const {
  async::Cancellation& stop_token = async::EventLoop::current().get_stop_token();
  const pg::Requester requester{
      .caller_key = caller_key.value_or(0),
      .function_key = std::hash<std::string_view>{}(caller_key ? "event log replay" : "event log"),
      .may_use_reserve = !caller_key};
  const auto lease = co_await pool_.acquire(user_pool_, {.requester = requester, .cancellation = &stop_token});
  if (!lease) co_return std::unexpected(lease.error());
  pg::Connection& connection = **lease;
  pg::send_pooler_reset(connection);
  if (!connection.is_direct()) {
    for (const pg::Statement& statement : pg::get_snapshot_release_statements()) connection.send(statement);
  }
  // Whatever the database's defaults are. The commit is in the same round trip, so no lock waits for the gateway.
  connection.send("BEGIN ISOLATION LEVEL READ COMMITTED");
  connection.send("SET LOCAL statement_timeout = 0");
  connection.send(std::move(sql), params);
  connection.send("COMMIT");
  connection.sync();

  const Instant deadline = Clock::now() + query_timeout_;
  Result<pg::Rows> result;
  while (true) {
    auto reply = co_await connection.next(deadline, &stop_token);
    if (!reply) {
      const Error& error = reply.error();
      co_return std::unexpected(make_log_unavailable_error(error.get_cause()));
    }
    if (reply->get_kind() == pg::Rows::Kind::synced) co_return result;
    if (reply->get_kind() == pg::Rows::Kind::failed) {
      result = std::unexpected(make_log_unavailable_error(reply->get_diagnostic().message));
    } else if (reply->get_column_count() > 0) {
      result = std::move(reply);
    }
  }
}

}  // namespace spindle::events
