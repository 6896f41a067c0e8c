#include "call/rate_limits/database_usage.hpp"

#include <algorithm>
#include <array>

#include "async/event_loop.hpp"
#include "async/sleep.hpp"
#include "json/view.hpp"
#include "json/writer.hpp"
#include "telemetry/log.hpp"
#include "telemetry/metric_definitions.hpp"

namespace spindle::call {
namespace {

constexpr Duration exchange_interval = 250ms;
constexpr Duration exchange_retry_interval = 2s;
/// The exchange stops this long after the last call, so that an idle gateway sends no queries.
constexpr Duration exchange_idle_timeout = 3s;
constexpr Duration max_loading_wait = 1s;
constexpr std::size_t max_exchanged_rows = 5000;

bool needs_slot(const LimitCheck& check, std::span<const ConcurrencySlot> held_slots) {
  return check.limit->max_concurrency > 0 &&
         !std::ranges::contains(held_slots, ConcurrencySlot{check.limit->id, check.key});
}

std::string format_reports(std::span<const KeyCount> reports) {
  json::Writer out;
  out.begin_array();
  for (const auto& [window, key, count] : reports)
    out.begin_array().number(window.end).number(window.limit_id).number(key).number(count).end_array();
  return out.end_array().take();
}

std::vector<KeyCount> parse_totals(json::View rows) {
  std::vector<KeyCount> totals;
  for (const json::View row : rows.get_elements()) {
    const std::vector<json::View> columns = row.get_elements();
    const auto get_column = [&](std::size_t index) { return columns.at(index).as_integer().value_or(0); };
    totals.push_back({{get_column(0), get_column(1)}, get_column(2), get_column(3)});
  }
  return totals;
}

}  // namespace

bool DatabaseUsage::record_use(Instant now) {
  {
    const std::scoped_lock lock(mutex_);
    used_at_ = now;
    if (std::exchange(is_exchanging_, true)) return now >= loading_deadline_;
    loading_deadline_ = now + max_loading_wait;
  }
  try {
    async::spawn(exchange_while_in_use(shared_from_this()));
  } catch (const std::bad_alloc&) {
    const std::scoped_lock lock(mutex_);
    is_exchanging_ = false;
    throw;
  }
  return false;
}

async::Task<> DatabaseUsage::wait_until_loaded() {
  const auto generation = loaded_.get_generation();
  if (record_use(Clock::now())) co_return;
  Instant deadline;
  {
    const std::scoped_lock lock(mutex_);
    deadline = loading_deadline_;
  }
  co_await loaded_.wait(generation, deadline, nullptr);
}

bool DatabaseUsage::evaluate_checks(std::span<LimitCheck> checks, std::span<const ConcurrencySlot> held_slots) const {
  bool is_allowed = true;
  for (LimitCheck& check : checks) {
    check.remaining_calls =
        std::max<std::int64_t>(check.limit->call_count - counters_.get_count(check.window, check.key), 0);
    check.is_over_call_count = check.remaining_calls == 0 && !check.is_already_counted;
    if (needs_slot(check, held_slots)) {
      const auto running = running_requests_.find({check.limit->id, check.key});
      check.is_over_concurrency = running != running_requests_.end() && running->second >= check.limit->max_concurrency;
    }
    is_allowed = is_allowed && !check.is_over_call_count && !check.is_over_concurrency;
  }
  return is_allowed;
}

bool DatabaseUsage::try_count_call(std::span<LimitCheck> checks, std::vector<ConcurrencySlot>& held_slots) {
  const std::scoped_lock lock(mutex_);
  if (!evaluate_checks(checks, held_slots)) return false;
  for (LimitCheck& check : checks) {
    if (!check.is_already_counted) {
      counters_.add_call(check.window, check.key, check.limit->call_count);
      --check.remaining_calls;
    }
    if (!needs_slot(check, held_slots)) continue;
    // In this order, so that a failed allocation leaves no slot without a holder.
    std::int64_t& running_count = running_requests_[{check.limit->id, check.key}];
    held_slots.emplace_back(check.limit->id, check.key);
    ++running_count;
  }
  return true;
}

void DatabaseUsage::release_slots(std::span<const ConcurrencySlot> slots) {
  const std::scoped_lock lock(mutex_);
  for (const ConcurrencySlot& slot : slots) {
    const auto running = running_requests_.find(slot);
    if (--running->second == 0) running_requests_.erase(running);
  }
}

async::Task<> DatabaseUsage::exchange_while_in_use(std::shared_ptr<DatabaseUsage> usage) {
  async::Cancellation& stop_token = async::EventLoop::current().get_stop_token();
  for (Duration delay{}; co_await async::sleep_for(delay, &stop_token) && !usage->stop_if_idle();) {
    delay = exchange_retry_interval;
    try {
      usage->remove_ended_windows();
      const Result<bool> has_more = co_await usage->exchange_counts();
      if (has_more) delay = *has_more ? 0ms : exchange_interval;
      if (delay > 0ms) usage->finish_loading();
    } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the next round may find memory
    }
  }
}

async::Task<Result<bool>> DatabaseUsage::exchange_counts() {
  std::vector<KeyCount> reports;
  {
    const std::scoped_lock lock(mutex_);
    reports = counters_.take_reports(max_exchanged_rows);
  }
  const std::array values = {format_reports(reports), std::to_string(known_revision_),
                             std::to_string(max_exchanged_rows)};
  const std::array<std::string_view, 3> params = {values[0], values[1], values[2]};
  const auto rows = co_await pool_.query(
      pool_.service(database_),
      "SELECT pgarachne.exchange_rate_limit_counts($1::pg_catalog.jsonb, $2::pg_catalog.int8, $3::pg_catalog.int4)",
      params);
  const bool was_failing = std::exchange(is_failing_, !rows);
  if (!rows) {
    // The reports are not sent again: they may have committed, and a double count would reject calls within the limit.
    metrics::rate_limit_sync_failures.add({database_});
    if (!was_failing) {
      log::warn("Cannot share rate limit counts; this gateway counts calls alone until it can",
                {{"database", database_}, {"cause", rows.error().get_cause()}});
    }
    co_return std::unexpected(rows.error());
  }
  const auto reply = json::View::from_trusted(rows->get_value(0, 0));
  const std::vector<KeyCount> totals = parse_totals(reply["totals"]);
  const std::scoped_lock lock(mutex_);
  for (const KeyCount& total : totals) counters_.merge_total(total);
  known_revision_ = reply["revision"].as_integer().value_or(0);
  co_return totals.size() == max_exchanged_rows;
}

void DatabaseUsage::remove_ended_windows() {
  const std::scoped_lock lock(mutex_);
  counters_.remove_ended_windows(WallClock::now().time_since_epoch() / 1s);
  const std::size_t key_count = counters_.get_key_count();
  metrics::rate_limit_keys.add({}, static_cast<double>(key_count) - static_cast<double>(published_key_count_));
  published_key_count_ = key_count;
}

void DatabaseUsage::finish_loading() {
  {
    const std::scoped_lock lock(mutex_);
    loading_deadline_ = Instant();
  }
  loaded_.notify_all();
}

bool DatabaseUsage::stop_if_idle() {
  const std::scoped_lock lock(mutex_);
  is_exchanging_ = Clock::now() - used_at_ < exchange_idle_timeout;
  return !is_exchanging_;
}

}  // namespace spindle::call
