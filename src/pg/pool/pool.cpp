#include "pg/pool/pool.hpp"

#include "pg/pool/pool_state.hpp"
#include "pg/session_reset.hpp"

namespace spindle::pg {
namespace {

constexpr std::size_t listener_function_key = 1;
constexpr std::size_t new_connection_function_key = 2;

}  // namespace

Clock::duration get_min_round_trip_time(const UserPool& user_pool) { return user_pool.min_round_trip_time; }

Lease::Lease(PoolState& pool, std::unique_ptr<Slot> slot) : pool_(&pool), slot_(std::move(slot)) {}

Lease::Lease(Lease&& other) noexcept = default;

Lease::~Lease() {
  if (slot_) pool_->release_slot(std::move(slot_));
}

Connection& Lease::operator*() const { return *slot_->connection; }

void Lease::record_round_trip(Clock::duration duration) {
  UserPool& user_pool = *slot_->user_pool;
  if (duration < get_min_round_trip_time(user_pool)) user_pool.min_round_trip_time = duration;
}

void Lease::record_login_settings(std::string_view settings) {
  const std::scoped_lock lock(pool_->mutex);
  UserPool& user_pool = *slot_->user_pool;
  if (std::exchange(user_pool.login_settings, settings) != settings) user_pool.login_settings_changed_at = Clock::now();
}

Pool::Pool(PoolOptions options) : state_(std::make_unique<PoolState>(std::move(options))) {}

Pool::~Pool() = default;

async::Task<> Pool::maintain() { return state_->maintain(); }

UserPoolPtr Pool::service(std::string_view database) {
  const std::scoped_lock lock(state_->mutex);
  const auto found = state_->service_pools.find(database);
  UserPoolPtr user_pool = found == state_->service_pools.end() ? nullptr : found->second.lock();
  if (user_pool) return user_pool;
  Target target = state_->options.service_target;
  target.database = database;
  user_pool = make_user_pool(std::move(target));
  state_->service_pools[std::string(database)] = user_pool;
  return user_pool;
}

UserPoolPtr Pool::make_user_pool(Target target) {
  return state_->scheduler.make_user_pool(std::move(target), state_->options.max_open_connections);
}

void Pool::retire(UserPool& user_pool) { user_pool.is_retired = true; }

bool Pool::is_retired(const UserPool& user_pool) { return user_pool.is_retired; }

bool Pool::has_connected(const UserPool& user_pool) {
  const std::scoped_lock lock(state_->mutex);
  return user_pool.has_connected;
}

async::Task<Result<Lease>> Pool::acquire(UserPoolPtr user_pool, AcquireOptions options) {
  const Target& target = user_pool->target;
  return state_->acquire(std::move(user_pool), target, options);
}

async::Task<Result<Lease>> Pool::acquire_for_listening(std::string database) {
  if (state_->listener_pool->max_open == 0) {
    co_return std::unexpected(
        Error{ErrorCode::unavailable, "Events need a connection of their own: raise DB_MAX_TOTAL_CONNS to 2 or more"});
  }
  Target target = state_->options.listener_target;
  target.database = std::move(database);
  co_return co_await state_->acquire(state_->listener_pool, target,
                                     {{.function_key = listener_function_key, .may_use_reserve = true}});
}

async::Task<Result<Lease>> Pool::open_connection(Target target, std::size_t caller_key) {
  co_return co_await state_->acquire(
      state_->new_connection_pool, target,
      {{.caller_key = caller_key, .function_key = new_connection_function_key, .may_use_reserve = true}});
}

void Pool::adopt(Lease lease, const UserPoolPtr& user_pool) {
  const std::scoped_lock lock(state_->mutex);
  user_pool->has_connected = true;
  state_->scheduler.transfer_slot(*lease.slot_, user_pool);
}

async::Task<Result<Rows>> Pool::query(UserPoolPtr user_pool, std::string sql, Params params, SqlOrigin origin) {
  const std::size_t key = std::hash<std::string>{}(sql);
  auto lease = co_await acquire(std::move(user_pool),
                                {.requester = {.caller_key = key, .function_key = key, .may_use_reserve = true},
                                 .is_short = origin != SqlOrigin::application});
  if (!lease) co_return std::unexpected(std::move(lease.error()));
  Connection& connection = **lease;
  const Instant deadline = Clock::now() + state_->options.query_timeout;
  // The database's default isolation level applies. Above READ COMMITTED, concurrent writes to a row conflict.
  constexpr std::string_view serialization_failure_sqlstate = "40001";
  const int max_attempts = origin == SqlOrigin::application ? 1 : 10;
  Result<Rows> rows;
  for (int attempt = 0; attempt < max_attempts; ++attempt) {
    send_pooler_reset(connection);
    connection.get_session_state().is_dirty = origin == SqlOrigin::application;
    rows = co_await connection.query(sql, params, deadline);
    if (rows || rows.error().sqlstate != serialization_failure_sqlstate || !connection.is_reusable()) break;
  }
  if (!rows && rows.error().code == ErrorCode::timeout) connection.cancel();
  if (origin == SqlOrigin::application) async::spawn(recover_session(std::move(*lease), true));
  co_return rows;
}

std::string Pool::get_last_service_database() {
  const std::scoped_lock lock(state_->mutex);
  return state_->last_service_database;
}

}  // namespace spindle::pg
