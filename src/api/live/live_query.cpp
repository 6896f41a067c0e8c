#include "api/live/live_query.hpp"

#include <algorithm>
#include <format>
#include <random>

#include "async/sleep.hpp"
#include "base/crypto.hpp"
#include "base/text.hpp"
#include "call/caller_key.hpp"
#include "telemetry/log.hpp"
#include "telemetry/metric_definitions.hpp"

namespace spindle::api::live {
namespace {

/// The minimum time between the starts of two runs. A change after a quiet period starts a run at once.
constexpr Duration debounce_interval = 50ms;
/// After a run, a query pauses for as long as the run took, up to this.
constexpr Duration max_pause = 1s;
constexpr Duration min_retry_delay = 250ms;
constexpr unsigned max_retry_doublings = 5;
/// A member that has a reply keeps it through this many transient errors.
constexpr unsigned max_silent_retries = 3;
constexpr Duration charge_update_interval = 500ms;

bool is_transient_run_error(const Error& error) {
  return error.code == ErrorCode::unavailable || error.code == ErrorCode::conflict ||
         error.code == ErrorCode::outcome_unknown || error.retry_after_seconds > 0;
}

/// The request id is left out, because it differs between runs that fail alike.
std::string make_reply_digest(const Result<call::Value>& result) {
  if (result) return crypto::sha256(result->json());
  return crypto::sha256(jsonrpc::make_error_response(result.error(), "null", {}));
}

/// Queries that were subscribed together must not refresh together.
Clock::duration apply_jitter(Duration interval) {
  thread_local std::minstd_rand generator(std::random_device{}());
  return std::chrono::duration_cast<Clock::duration>(interval * std::uniform_real_distribution(0.8, 1.0)(generator));
}

/// Divides the size of a shared reply among the recipients that still hold it, until none does. Otherwise a stalled
/// client would keep the whole reply in memory, and be charged only for its initial share.
async::Task<> update_reply_charge(std::weak_ptr<LiveReply> weak_reply,
                                  std::vector<std::weak_ptr<Subscriber>> recipients) {
  while (co_await async::sleep_for(charge_update_interval, &async::EventLoop::current().get_stop_token())) {
    const auto holder_count = static_cast<std::size_t>(weak_reply.use_count());
    const std::shared_ptr<LiveReply> reply = weak_reply.lock();
    if (!reply) co_return;
    const std::size_t charged_bytes = reply->body.size() / holder_count;
    if (reply->charged_bytes.exchange(charged_bytes) == charged_bytes) continue;
    for (const auto& recipient : recipients) {
      if (const SubscriberPtr subscriber = recipient.lock()) subscriber->notify_charge_changed();
    }
  }
}

}  // namespace

QueryEnvironment::QueryEnvironment(const Services& gateway_services, const std::string& database_name)
    : services(gateway_services),
      database(database_name),
      run_limiter(std::min(services.settings.db_max_open_conns, services.settings.db_max_total_conns) / 2),
      functions(services.pool, database_name) {}

std::string make_query_key(const call::RequestContext& context, const LiveCall& call, bool includes_address) {
  const auth::Identity& identity = *context.identity;
  const std::string_view address = includes_address ? context.client_address : "";
  std::string fields = std::to_string(std::to_underlying(identity.credential));
  for (const std::string_view field : std::initializer_list<std::string_view>{
           identity.role, identity.claims, identity.token_id, context.headers, address, call.method, call.params}) {
    fields += std::format(" {}:{}", field.size(), field);
  }
  return crypto::sha256(fields);
}

LiveQuery::LiveQuery(std::shared_ptr<QueryEnvironment> environment, std::function<void()> split_by_address)
    : environment_(std::move(environment)),
      split_by_address_(std::move(split_by_address)),
      dependencies_(environment_->change_index, environment_->functions, environment_->services.executor,
                    [this] { request_run(); }) {}

LiveQuery::MemberPosition LiveQuery::add_member(Member member) {
  // The first reply must not wait for a retry delay.
  earliest_run_at_ = std::min(earliest_run_at_, Clock::now() + debounce_interval);
  request_run();
  member.first_run_number = run_count_ + 1;
  return members_.insert(members_.end(), std::move(member));
}

void LiveQuery::remove_member(MemberPosition position) {
  members_.erase(position);
  if (members_.empty()) stop_token_.request();
}

void LiveQuery::request_run() {
  is_run_requested_ = true;
  run_requested_.notify();
}

async::Task<> LiveQuery::run(std::shared_ptr<LiveQuery> query) {
  while (co_await query->wait_until_due()) {
    try {
      co_await query->run_once();
    } catch (const std::bad_alloc&) {
      query->schedule_retry({});
    }
  }
}

/// Returns false when the query has no members left.
async::Task<bool> LiveQuery::wait_until_due() {
  while (!stop_token_.is_requested()) {
    const Instant due_at = is_run_requested_ ? earliest_run_at_ : std::max(earliest_run_at_, refresh_at_);
    if (Clock::now() >= due_at) co_return true;
    co_await run_requested_.wait(due_at, &stop_token_);
  }
  co_return false;
}

async::Task<> LiveQuery::run_once() {
  // The newest member has the most recently verified credentials. This reference keeps its call and context valid.
  const SubscriberPtr subscriber = members_.back().subscriber;
  const LiveCall& live_call = subscriber->get_calls()[members_.back().call_index];
  RunLimiter::Permit permit(environment_->run_limiter, std::hash<std::string>{}(text::to_lower(live_call.method)),
                            call::get_caller_key(subscriber->get_context()).value);
  if (!co_await permit.wait_until_granted(stop_token_) || members_.empty()) co_return;

  const Services& services = environment_->services;
  metrics::live_runs.add({environment_->database, std::exchange(is_run_requested_, false) ? "change" : "refresh"});
  ++run_count_;
  call::RequestContext context = subscriber->get_context();
  // No member's address may reach another member, or have its rate limit charged for the others.
  const bool omits_address = has_several_addresses();
  if (omits_address) context.client_address = "";
  context.cancellation = &stop_token_;
  call::Call call{.method = live_call.method, .params = live_call.params};
  call.must_be_read_only = true;
  call.requires_primary = true;
  call.read_trace = dependencies_.begin_run();
  if (!services.settings.db_pre_request.empty()) call.settings.push_back({"pgarachne.is_live_run", "on"});

  const Instant started_at = Clock::now();
  call::Outcome outcome = co_await services.executor.execute(context, call);
  // Checked after the run, so that it covers every policy that the run can have seen.
  Result<bool> needs_address = false;
  if (omits_address && outcome.function_oid != 0) {
    needs_address = co_await environment_->functions.may_read_client_address(outcome.function_oid);
  }
  if (stop_token_.is_requested()) co_return;
  if (!needs_address) {
    outcome.result = std::unexpected(std::move(needs_address.error()));
    outcome.result.error().retry_after_seconds = 1;
  } else if (*needs_address) {
    co_return split_by_address_();
  }
  publish_outcome(outcome, context.request_id);
  schedule_next_run(started_at);
  if (!outcome.result && is_transient_run_error(outcome.result.error()))
    co_return schedule_retry(outcome.result.error());

  const Status status = co_await dependencies_.finish_run(context, outcome);
  if (status || status.error().is_from_pre_request || stop_token_.is_requested()) {
    retry_count_ = 0;
    co_return;
  }
  if (retry_count_ == 0) {
    log::warn(
        "Finding the tables that a live query reads failed; retrying",
        {{"database", environment_->database}, {"method", outcome.method_label}, {"cause", status.error().debug}});
  }
  schedule_retry(status.error());
}

bool LiveQuery::has_several_addresses() const {
  const std::string_view first_address = members_.front().subscriber->get_context().client_address;
  return std::ranges::any_of(
      members_, [&](const Member& member) { return member.subscriber->get_context().client_address != first_address; });
}

void LiveQuery::publish_outcome(const call::Outcome& outcome, std::string_view request_id) {
  const std::string digest = make_reply_digest(outcome.result);
  const bool is_transient = !outcome.result && is_transient_run_error(outcome.result.error());
  std::vector<Member*> recipients;
  for (Member& member : members_) {
    const bool keeps_reply = is_transient && retry_count_ < max_silent_retries && !member.reply_digest.empty();
    if (member.first_run_number <= run_count_ && member.reply_digest != digest && !keeps_reply) {
      recipients.push_back(&member);
    }
  }
  if (recipients.empty()) return;

  const auto reply = std::make_shared<LiveReply>();
  if (outcome.result) {
    reply->body = json::View::from_trusted(outcome.result->json()).minify();
  } else {
    const Error& error = outcome.result.error();
    reply->kind = jsonrpc::ResponseKind::error;
    reply->body = jsonrpc::make_error_object(
        error.get_rpc_code(), error.message,
        jsonrpc::make_error_data(error, {request_id, environment_->services.settings.sql_error_detail}));
  }
  reply->charged_bytes = reply->body.size() / recipients.size();
  reply->is_transient = is_transient;
  std::vector<std::weak_ptr<Subscriber>> subscribers;
  subscribers.reserve(recipients.size());
  for (Member* const member : recipients) {
    member->subscriber->put_reply(member->call_index, reply);
    member->reply_digest = digest;
    subscribers.emplace_back(member->subscriber);
  }
  if (subscribers.size() > 1) async::spawn(update_reply_charge(reply, std::move(subscribers)));
}

void LiveQuery::schedule_next_run(Instant started_at) {
  const Instant now = Clock::now();
  earliest_run_at_ =
      std::max(started_at + debounce_interval, now + std::min<Clock::duration>(now - started_at, max_pause));
  const Duration refresh_interval = environment_->services.settings.live_refresh_interval;
  refresh_at_ = refresh_interval == Duration::zero() ? never : started_at + apply_jitter(refresh_interval);
}

void LiveQuery::schedule_retry(const Error& error) {
  const Duration backoff = min_retry_delay * (1U << std::min(retry_count_++, max_retry_doublings));
  earliest_run_at_ =
      Clock::now() + std::max<Clock::duration>(apply_jitter(backoff), std::chrono::seconds(error.retry_after_seconds));
  is_run_requested_ = true;
}

}  // namespace spindle::api::live
