#include "api/live/query_engine.hpp"

#include <tuple>

#include "async/sleep.hpp"
#include "events/event_log.hpp"
#include "events/log_subscription.hpp"
#include "pg/pool/pool.hpp"
#include "telemetry/log.hpp"
#include "telemetry/metric_definitions.hpp"

namespace spindle::api::live {
namespace {

constexpr Duration tracking_poll_interval = 800ms;
constexpr Duration feed_retry_delay = 500ms;

}  // namespace

QueryEngine::QueryEngine(const Services& services, const std::string& database)
    : environment_(std::make_shared<QueryEnvironment>(services, database)) {}

void QueryEngine::add_subscriber(SubscriberPtr subscriber) {
  loop_.post([engine = shared_from_this(), subscriber = std::move(subscriber)] {
    if (engine->has_ended()) return subscriber->close(engine->end_);
    engine->subscribers_.try_emplace(subscriber);
    if (engine->has_started_) engine->attach_subscriber(subscriber);
  });
}

void QueryEngine::remove_subscriber(SubscriberPtr subscriber) {
  loop_.post(
      [engine = shared_from_this(), subscriber = std::move(subscriber)] { engine->detach_subscriber(subscriber); });
}

void QueryEngine::stop() {
  loop_.post([engine = shared_from_this()] { engine->stop_token_.request(); });
}

async::Task<> QueryEngine::run(std::shared_ptr<QueryEngine> engine) {
  const async::Cancellation::Callback on_loop_stop(engine->loop_.get_stop_token(),
                                                   [&stop_token = engine->stop_token_] { stop_token.request(); });
  const std::atomic<bool>& is_draining = engine->environment_->services.is_draining;
  try {
    do {
      const Error error = co_await engine->follow_changes();
      if (is_draining || engine->stop_token_.is_requested()) break;
      log::warn("Reading the changes of tracked tables failed",
                {{"database", engine->environment_->database}, {"error", error.message}, {"cause", error.debug}});
    } while (engine->has_started_ && co_await async::sleep_for(feed_retry_delay, &engine->stop_token_));
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the streams close, and their clients reconnect
  }
  engine->end_ = is_draining ? SourceEnd::shutdown : SourceEnd::lost;
  engine->stop_token_.request();
  while (!engine->subscribers_.empty()) {
    const SubscriberPtr subscriber = engine->subscribers_.begin()->first;
    engine->detach_subscriber(subscriber);
    subscriber->close(engine->end_);
  }
}

/// Returns why the feed has ended.
async::Task<Error> QueryEngine::follow_changes() {
  async::Signal has_records;
  const auto feed = co_await environment_->services.event_log.subscribe_to_changes(environment_->database, stop_token_);
  if (!feed) co_return feed.error();
  if (has_started_) {
    // Changes were missed since the previous feed ended.
    reset_dependencies();
  } else {
    if (const Status status = co_await check_tracked_tables(); !status) co_return status.error();
    has_started_ = true;
    async::spawn(poll_tracked_tables(shared_from_this()));
    for (const auto& [subscriber, memberships] : subscribers_) attach_subscriber(subscriber);
  }
  (*feed)->set_event_callback([&has_records] { has_records.notify(); });
  for (;;) {
    const auto batch = co_await (*feed)->read_batch(stop_token_);
    if (!batch) co_return batch.error();
    for (const auto& record : batch->runs) {
      const auto changes = json::parse(record->text);
      for (const RowSet& change : read_row_sets(changes.value_or(json::View{}))) {
        environment_->change_index.record_change(change);
      }
    }
    if (batch->event_count > 0) {
      co_await async::yield();
    } else if (co_await has_records.wait(never, &stop_token_) == async::WakeReason::cancelled) {
      co_return Error{ErrorCode::cancelled};
    }
  }
}

async::Task<> QueryEngine::poll_tracked_tables(std::shared_ptr<QueryEngine> engine) {
  while (co_await async::sleep_for(tracking_poll_interval, &engine->stop_token_)) {
    // After an error, the next poll finds the same difference.
    std::ignore = co_await engine->check_tracked_tables();
  }
}

async::Task<Status> QueryEngine::check_tracked_tables() {
  pg::Pool& pool = environment_->services.pool;
  const auto rows =
      co_await pool.query(pool.service(environment_->database), "SELECT pgarachne.get_tracking_fingerprint()");
  if (!rows) co_return std::unexpected(rows.error());
  if (std::exchange(tracking_fingerprint_, rows->get_value(0, 0)) != rows->get_value(0, 0)) reset_dependencies();
  co_return Status{};
}

void QueryEngine::reset_dependencies() {
  environment_->functions.invalidate_analyses();
  for (const auto& [key, query] : queries_) query->reset_dependencies();
}

void QueryEngine::attach_subscriber(const SubscriberPtr& subscriber) {
  std::vector<Membership>& memberships = subscribers_.at(subscriber);
  const std::size_t call_count = subscriber->get_calls().size();
  // The hook runs before each call, and may decide by the address.
  const bool has_hook = !environment_->services.settings.db_pre_request.empty();
  memberships.reserve(call_count);
  for (std::size_t call_index = 0; call_index < call_count; ++call_index) {
    memberships.push_back(join_query({.subscriber = subscriber, .call_index = call_index}, has_hook));
  }
}

void QueryEngine::detach_subscriber(const SubscriberPtr& subscriber) {
  const auto entry = subscribers_.extract(subscriber);
  if (entry.empty()) return;
  for (const Membership& membership : entry.mapped()) leave_query(membership);
}

QueryEngine::Membership QueryEngine::join_query(LiveQuery::Member member, bool is_per_address) {
  const Subscriber& subscriber = *member.subscriber;
  std::string key = make_query_key(subscriber.get_context(), subscriber.get_calls()[member.call_index], is_per_address);
  std::shared_ptr<LiveQuery>& query = queries_[key];
  const bool is_new = !query;
  // A query calls this only while it has members, and the engine removes all of them before it ends.
  if (is_new) query = std::make_shared<LiveQuery>(environment_, [this, key] { split_query_by_address(key); });
  Membership membership{std::move(key), query->add_member(std::move(member))};
  if (is_new) {
    metrics::live_queries.add({environment_->database}, 1);
    async::spawn(LiveQuery::run(query));
  }
  return membership;
}

void QueryEngine::leave_query(const Membership& membership) {
  LiveQuery& query = *queries_.at(membership.query_key);
  query.remove_member(membership.position);
  if (!query.get_members().empty()) return;
  queries_.erase(membership.query_key);
  metrics::live_queries.add({environment_->database}, -1);
}

void QueryEngine::split_query_by_address(const std::string& query_key) {
  std::list<LiveQuery::Member> members = queries_.at(query_key)->get_members();
  for (LiveQuery::Member& member : members) {
    Membership& membership = subscribers_.at(member.subscriber)[member.call_index];
    leave_query(std::exchange(membership, join_query(std::move(member), true)));
  }
}

}  // namespace spindle::api::live
