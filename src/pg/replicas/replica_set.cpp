#include "pg/replicas/replica_set.hpp"

#include <algorithm>
#include <format>

#include "async/event_loop.hpp"
#include "async/sleep.hpp"
#include "config/settings.hpp"
#include "pg/pool/user_pool.hpp"
#include "telemetry/log.hpp"
#include "telemetry/metric_definitions.hpp"

namespace spindle::pg {
namespace {

constexpr Duration poll_interval = 100ms;
/// Polling stops this long after the last read, so that an idle gateway sends no queries.
constexpr Duration poll_idle_timeout = 3s;
constexpr Duration poll_acquire_timeout = 1s;
/// After a failure to connect, for the polling and for a login.
constexpr Duration connect_backoff = 1s;
/// A running read leaves a replica that has been unusable for this long.
constexpr Duration max_stall_time = 2s;
constexpr Duration min_state_log_interval = 10s;

/// `sent_at` is set to the time at which the query is sent.
async::Task<Result<WalStatus>> poll_server(Pool& pool, UserPoolPtr user_pool, Instant& sent_at) {
  const std::size_t key = std::hash<std::string_view>{}(wal_status_sql);
  async::Cancellation& stop_token = async::EventLoop::current().get_stop_token();
  auto lease = co_await pool.acquire(std::move(user_pool),
                                     {.requester = {.caller_key = key, .function_key = key, .may_use_reserve = true},
                                      .cancellation = &stop_token,
                                      .timeout = poll_acquire_timeout});
  if (!lease) co_return std::unexpected(std::move(lease.error()));
  sent_at = Clock::now();
  co_return co_await query_wal_status(**lease, &stop_token);
}

Target replace_hosts(Target target, std::string host, std::uint16_t port) {
  target.hosts = {std::move(host)};
  target.ports = {port};
  target.address.clear();
  target.libpq_parameters.erase("target_session_attrs");
  return target;
}

}  // namespace

Target make_replica_target(Target primary, const config::ReadHost& host) {
  const std::uint16_t port = host.port != 0 ? host.port : primary.ports.front();
  return replace_hosts(std::move(primary), host.host, port);
}

std::string get_replica_name(const Target& target) {
  const std::string& host = target.hosts.front();
  return std::format("{}:{}", host.contains(':') ? std::format("[{}]", host) : host, target.ports.front());
}

ReplicaSet::ReplicaSet(const config::Settings& settings, Pool& primary_pool)
    : primary_pool_(primary_pool),
      tracker_(settings.db_read_hosts.size()),
      is_polling_(settings.db_read_hosts.size() + 1) {
  for (const config::ReadHost& host : settings.db_read_hosts) {
    PoolOptions options = make_pool_options(settings);
    options.service_target = make_replica_target(options.service_target, host);
    options.replica_name = get_replica_name(options.service_target);
    replicas_.push_back({.pool = std::make_unique<Pool>(options),
                         .service_target = options.service_target,
                         .name = options.replica_name});
  }
}

void ReplicaSet::start() {
  for (const Replica& replica : replicas_) async::spawn(replica.pool->maintain());
}

std::optional<ReplicaRoute> ReplicaSet::select_route(const UserPoolPtr& login, const ReadRequirement& requirement) {
  const std::scoped_lock lock(mutex_);
  const auto selection = tracker_.select_replica(requirement, [&](std::size_t index) {
    const auto& logins = replicas_[index].logins;
    const auto entry = logins.find(login);
    return entry == logins.end() || requirement.started_at >= entry->second.retry_at;
  });
  if (!selection) return std::nullopt;
  Replica& replica = replicas_[selection->replica_index];
  ReplicaRoute route{*selection, replica.name, this, replica.pool.get(), get_user_pool(replica, login)};
  tracker_.begin_read(selection->replica_index);
  return route;
}

void ReplicaSet::release_route(const ReplicaRoute& route) {
  const std::scoped_lock lock(mutex_);
  tracker_.end_read(route.selection.replica_index);
}

void ReplicaSet::record_connect_failure(const ReplicaRoute& route, const UserPoolPtr& login) {
  const std::scoped_lock lock(mutex_);
  replicas_[route.selection.replica_index].logins[login].retry_at = Clock::now() + connect_backoff;
}

ReplicaSet::Health ReplicaSet::get_health(const ReplicaRoute& route) {
  const std::size_t index = route.selection.replica_index;
  const Instant now = Clock::now();
  const std::scoped_lock lock(mutex_);
  if (!tracker_.find_problem(index, now)) return Health::usable;
  if (now - tracker_.get_synced_at(index) < max_stall_time) return Health::unusable;
  return tracker_.is_reachable(index) ? Health::stalled : Health::unreachable;
}

void ReplicaSet::record_use(std::string_view database, Instant now) {
  // All threads read `used_at_` for every call, so it is rarely written.
  if (now - used_at_.load() < poll_interval) return;
  std::vector<std::size_t> server_indexes;
  {
    const std::scoped_lock lock(mutex_);
    used_at_ = now;
    polled_database_ = database;
    for (std::size_t index = 0; index < is_polling_.size(); ++index) {
      if (!is_polling_[index]) server_indexes.push_back(index);
    }
  }
  for (const std::size_t index : server_indexes) async::spawn(poll_while_in_use(index));
}

async::Task<> ReplicaSet::poll_while_in_use(std::size_t server_index) {
  {
    const std::scoped_lock lock(mutex_);
    if (is_polling_[server_index]) co_return;
    is_polling_[server_index] = true;
    polling_started_at_ = Clock::now();
  }
  try {
    async::Cancellation& stop_token = async::EventLoop::current().get_stop_token();
    Duration delay;
    do {
      UserPoolPtr login;
      {
        const std::scoped_lock lock(mutex_);
        login = primary_pool_.service(polled_database_);
      }
      const bool has_answered =
          co_await (server_index == replicas_.size() ? poll_primary(login) : poll_replica(server_index, login));
      delay = has_answered ? poll_interval : connect_backoff;
    } while (co_await async::sleep_for(delay, &stop_token) && Clock::now() - used_at_.load() < poll_idle_timeout);
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the next read restarts the polling
  }
  const std::scoped_lock lock(mutex_);
  is_polling_[server_index] = false;
}

async::Task<bool> ReplicaSet::poll_primary(UserPoolPtr login) {
  Instant sent_at;
  const auto status = co_await poll_server(primary_pool_, std::move(login), sent_at);
  const std::scoped_lock lock(mutex_);
  primary_error_ = status ? "" : status.error().get_cause();
  if (status && !status->is_standby) tracker_.record_primary(*status, sent_at);
  co_return status.has_value();
}

async::Task<bool> ReplicaSet::poll_replica(std::size_t index, UserPoolPtr login) {
  Replica& replica = replicas_[index];
  UserPoolPtr user_pool;
  {
    const std::scoped_lock lock(mutex_);
    std::erase_if(replica.logins, [](const auto& entry) { return entry.first.expired(); });
    user_pool = get_user_pool(replica, login);
  }
  Instant sent_at;
  const auto status = co_await poll_server(*replica.pool, std::move(user_pool), sent_at);
  if (!status && status.error().code == ErrorCode::cancelled) co_return false;
  const std::scoped_lock lock(mutex_);
  if (status) {
    tracker_.record_replica(index, *status, Clock::now());
  } else {
    tracker_.record_failure(index);
  }
  report_state(index, status ? primary_error_ : status.error().get_cause());
  co_return status.has_value();
}

UserPoolPtr ReplicaSet::get_user_pool(Replica& replica, const UserPoolPtr& login) {
  LoginEntry& entry = replica.logins[login];
  UserPoolPtr user_pool = entry.user_pool.lock();
  // A replica retires a pool when it rejects the password, which it may only not have replayed yet.
  if (!user_pool || replica.pool->is_retired(*user_pool)) {
    const Target& server = replica.service_target;
    user_pool = replica.pool->make_user_pool(replace_hosts(login->target, server.hosts.front(), server.ports.front()));
    entry.user_pool = user_pool;
  }
  return user_pool;
}

void ReplicaSet::report_state(std::size_t index, std::string_view cause) {
  Replica& replica = replicas_[index];
  const Instant now = Clock::now();
  const std::string_view problem = tracker_.find_problem(index, now).value_or("");
  metrics::replica_usable.set({replica.name}, problem.empty() ? 1 : 0);
  const Instant synced_at = std::max(tracker_.get_synced_at(index), polling_started_at_);
  metrics::replica_lag.set({replica.name}, std::chrono::duration<double>(now - synced_at).count());

  // After an idle period, the first samples of the primary and the replica can arrive in either order.
  if (problem == replica.logged_problem || now - polling_started_at_ < max_replica_lag) return;
  if (!problem.empty() && now - replica.logged_at < min_state_log_interval) return;
  replica.logged_problem = problem;
  if (problem.empty()) {
    log::info("A read replica is in use again", {{"replica", replica.name}});
    return;
  }
  replica.logged_at = now;
  log::warn("A read replica is not in use", {{"replica", replica.name}, {"reason", problem}, {"cause", cause}});
}

}  // namespace spindle::pg
