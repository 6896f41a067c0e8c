#include "pg/pool/pool_state.hpp"

#include <format>

#include "async/event_loop.hpp"
#include "async/sleep.hpp"
#include "async/thread_pool.hpp"
#include "pg/connect_failure.hpp"
#include "telemetry/log.hpp"
#include "telemetry/metric_definitions.hpp"

namespace spindle::pg {
namespace {

constexpr std::size_t max_new_connections = 4;
/// A connection that has been idle for less than this is not polled before use, which saves a system call.
constexpr Duration unchecked_idle_time = 1ms;
constexpr Duration standby_fallback_lifetime = 2s;
constexpr Duration min_connect_timeout = 5s;
/// A read waits for this before it runs on the primary.
constexpr Duration replica_connect_timeout = 2s;
constexpr Duration connection_limit_backoff = 1s;
constexpr Duration repeated_error_log_interval = 10s;
constexpr Duration maintenance_interval = 200ms;

Error make_pool_exhausted_error(std::string message) {
  metrics::pool_refusals.add();
  return {.code = ErrorCode::unavailable, .message = std::move(message), .retry_after_seconds = 1};
}

void publish_gauges(const PoolScheduler& scheduler, std::string_view replica_name) {
  if (!replica_name.empty()) {
    const auto leased_count = static_cast<double>(scheduler.get_leased_count());
    metrics::replica_connections.set({replica_name, "idle"},
                                     static_cast<double>(scheduler.get_open_count()) - leased_count);
    metrics::replica_connections.set({replica_name, "in_use"}, leased_count);
    return;
  }
  metrics::pool_connections.set({"idle"},
                                static_cast<double>(scheduler.get_open_count() - scheduler.get_leased_count()));
  metrics::pool_connections.set({"in_use"}, static_cast<double>(scheduler.get_leased_count()));
  metrics::pool_waiting.set({}, static_cast<double>(scheduler.get_waiter_count()));
}

void record_wait_time(Clock::duration wait_time) { metrics::pool_wait.observe({}, wait_time); }

}  // namespace

/// A connection that goes on opening, for the pool, if its requester has found another.
struct PoolState::BackgroundOpening {
  Slot& slot;
  Lease lease;
  Target target;
  /// The initial value is the outcome for a requester that could not be queued.
  Status status = std::unexpected(make_pool_exhausted_error("Too many calls are waiting for a database connection"));
  async::Cancellation finished;
};

template <class Change>
void PoolState::update(Change change) {
  PoolScheduler::Effects effects;
  {
    const std::scoped_lock lock(mutex);
    change(effects);
  }
  effects.closed.clear();
  for (Waiter* const waiter : effects.served) {
    if (waiter->loop == &async::EventLoop::current()) {
      waiter->served.notify();
    } else {
      waiter->loop->post([waiter] { waiter->served.notify_now(); });
    }
  }
}

PoolState::PoolState(PoolOptions pool_options)
    : options(std::move(pool_options)),
      new_connection_pool(PoolScheduler::make_single_use_pool(max_new_connections)),
      listener_pool(PoolScheduler::make_single_use_pool(options.max_total_connections / 2)),
      scheduler(options.max_total_connections) {}

PoolState::~PoolState() {
  update([&](PoolScheduler::Effects& effects) { scheduler.close_idle_slots(effects); });
}

async::Task<Result<Lease>> PoolState::acquire(UserPoolPtr user_pool, const Target& target,
                                              AcquireOptions acquire_options) {
  if (!is_valid_database_name(target.database)) {
    co_return std::unexpected(make_not_served_error(target, "No database can have this name"));
  }
  async::EventLoop* const loop = &async::EventLoop::current();
  // Moving a connection to another thread costs system calls, so the thread is part of the affinity.
  acquire_options.requester.affinity ^= std::hash<void*>{}(loop);
  const Instant deadline = Clock::now() + acquire_options.timeout.value_or(options.acquire_timeout);
  while (true) {
    Waiter waiter{.requester = acquire_options.requester, .loop = loop};
    SlotPtr slot;
    bool is_queued = false;
    const Instant now = Clock::now();
    update([&](PoolScheduler::Effects& effects) {
      slot = scheduler.try_acquire(user_pool, waiter.requester, now, effects);
      is_queued = !slot && scheduler.enqueue(user_pool, waiter);
    });
    if (is_queued) {
      auto served_slot = co_await wait_for_slot(*user_pool, waiter, acquire_options, deadline);
      if (!served_slot) co_return std::unexpected(std::move(served_slot.error()));
      slot = std::move(*served_slot);
    }
    if (!slot)
      co_return std::unexpected(make_pool_exhausted_error("Too many calls are waiting for a database connection"));

    if (!slot->connection && acquire_options.is_short && has_established_connection(*user_pool)) {
      Slot& new_slot = *slot;
      const auto opening = std::make_shared<BackgroundOpening>(new_slot, Lease(*this, std::move(slot)), target);
      async::spawn(open_in_background(opening, deadline));
      slot = co_await wait_for_released_slot(user_pool, *opening);
      if (!slot) {
        if (opening->status) co_return std::move(opening->lease);
        if (should_retry_after_failed_opening(*user_pool)) continue;
        co_return std::unexpected(opening->status.error());
      }
    }

    Slot& leased_slot = *slot;
    Lease lease(*this, std::move(slot));
    if (leased_slot.connection) {
      if (now - leased_slot.idle_since < unchecked_idle_time || lease->is_idle_and_open()) co_return lease;
      lease->mark_broken();
      continue;
    }
    Status opened = co_await open_connection(leased_slot, target, deadline);
    if (opened) co_return lease;
    if (!should_retry_after_failed_opening(*user_pool)) co_return std::unexpected(std::move(opened.error()));
  }
}

bool PoolState::has_established_connection(const UserPool& user_pool) {
  const std::scoped_lock lock(mutex);
  return !user_pool.is_retired && user_pool.open_count > user_pool.opening_count;
}

/// If the server is at its connection limit, the requester waits for a connection that is open or still opening. If
/// they all fail, the last attempt reports the error.
bool PoolState::should_retry_after_failed_opening(const UserPool& user_pool) {
  const std::scoped_lock lock(mutex);
  return user_pool.open_count > 1 && Clock::now() < user_pool.no_growth_until;
}

async::Task<> PoolState::open_in_background(std::shared_ptr<BackgroundOpening> opening, Instant deadline) {
  try {
    opening->status = co_await open_connection(opening->slot, opening->target, deadline);
  } catch (const std::exception& exception) {
    opening->status = std::unexpected(make_unavailable_error(exception.what()));
  }
  opening->finished.request();
}

async::Task<SlotPtr> PoolState::wait_for_released_slot(UserPoolPtr user_pool, BackgroundOpening& opening) {
  // The opening slot already counts towards the requester's limits, so the waiter has keys of its own.
  constexpr std::size_t key = 3;
  Waiter waiter{.requester = {.caller_key = key, .function_key = key, .may_connect = false},
                .loop = &async::EventLoop::current()};
  SlotPtr slot;
  bool is_queued = false;
  update([&](PoolScheduler::Effects& effects) {
    waiter.requester.affinity = opening.slot.requester.affinity;
    slot = scheduler.try_acquire(user_pool, waiter.requester, Clock::now(), effects);
    is_queued = !slot && scheduler.enqueue(user_pool, waiter);
  });
  if (is_queued) {
    const AcquireOptions wait_options{.cancellation = &opening.finished};
    if (auto served = co_await wait_for_slot(*user_pool, waiter, wait_options, never)) slot = std::move(*served);
  }
  const std::scoped_lock lock(mutex);
  if (slot) std::swap(slot->requester, opening.slot.requester);
  co_return slot;
}

async::Task<Result<SlotPtr>> PoolState::wait_for_slot(UserPool& user_pool, Waiter& waiter,
                                                      const AcquireOptions& acquire_options, Instant deadline) {
  const Instant started_at = Clock::now();
  const async::WakeReason reason = co_await waiter.served.wait(deadline, acquire_options.cancellation);
  if (reason != async::WakeReason::notified) {
    bool is_served = false;
    update([&](PoolScheduler::Effects&) {
      is_served = waiter.slot != nullptr;
      if (!is_served) scheduler.dequeue(user_pool, waiter);
    });
    if (is_served) {
      // Another thread has posted the notification, which refers to `waiter`.
      co_await waiter.served.wait();
    } else if (reason == async::WakeReason::cancelled) {
      co_return std::unexpected(Error{ErrorCode::cancelled, "The call was cancelled"});
    } else if (acquire_options.timeout) {
      co_return std::unexpected(Error{ErrorCode::timeout, "Timed out acquiring a database connection"});
    } else {
      co_return std::unexpected(make_pool_exhausted_error(
          std::format("Timed out acquiring a database connection (DB_POOL_TIMEOUT={})", options.acquire_timeout)));
    }
  }
  record_wait_time(Clock::now() - started_at);
  co_return std::move(waiter.slot);
}

async::Task<Status> PoolState::open_connection(Slot& slot, const Target& target, Instant deadline) {
  const bool is_replica = !options.replica_name.empty();
  deadline = std::max(deadline, Clock::now() + (is_replica ? replica_connect_timeout : min_connect_timeout));
  Result<std::unique_ptr<NativeConnection>> native;
  co_await async::run_blocking(is_replica ? async::ThreadPoolKind::connect_replica : async::ThreadPoolKind::connect,
                               [&] { native = connect_to_served_database(target, deadline); });
  const Instant now = Clock::now();
  if (native) {
    slot.opened_at = now;
    if (options.max_lifetime > 0s) slot.expires_at = now + options.max_lifetime;
    if ((*native)->is_standby_fallback) slot.expires_at = std::min(slot.expires_at, now + standby_fallback_lifetime);
    slot.connection = std::make_unique<Connection>(std::move(*native));
  } else {
    log_connect_error(native.error(), target);
  }
  update([&](PoolScheduler::Effects& effects) {
    UserPool& user_pool = *slot.user_pool;
    if (native) {
      user_pool.has_connected = true;
      if (!target.password) last_service_database = target.database;
    } else if (native.error().code == ErrorCode::unauthenticated) {
      user_pool.is_retired = true;
    } else if (native.error().sqlstate == "53300" && !user_pool.is_retired) {
      user_pool.no_growth_until = now + connection_limit_backoff;
    }
    scheduler.finish_opening(slot, now, effects);
  });
  if (native) co_return Status{};
  // The SQLSTATE of a failed connection is for the operator, not for the caller.
  native.error().sqlstate.clear();
  co_return std::unexpected(std::move(native.error()));
}

/// An outage fails every call with the same error, so each distinct error is logged once in an interval.
void PoolState::log_connect_error(const Error& error, const Target& target) {
  // The access log has a caller's rejected login. It does not have a replica's error, since the primary takes the read.
  if (target.password && error.code == ErrorCode::unauthenticated && options.replica_name.empty()) return;
  // A caller chooses the database's name, so all databases that are not served count as one error.
  const std::string key = error.code == ErrorCode::not_found ? "not served" : error.debug;
  const Instant now = Clock::now();
  {
    const std::scoped_lock lock(mutex);
    const Instant* const logged_at = logged_errors_.find(key);
    if (logged_at != nullptr && now - *logged_at < repeated_error_log_interval) return;
    logged_errors_.put(key, now);
  }
  if (!options.replica_name.empty()) {
    log::warn("A connection to a read replica failed",
              {{"replica", options.replica_name}, {"database", target.database}, {"cause", error.debug}});
    return;
  }
  const bool is_outage = error.code == ErrorCode::unavailable;
  log::write(is_outage ? log::Level::error : log::Level::warn,
             is_outage ? "The database is unavailable" : "A database connection was refused",
             {{"database", target.database}, {"cause", error.debug}});
}

void PoolState::release_slot(SlotPtr slot) {
  const bool is_reusable = slot->connection && slot->connection->is_reusable();
  if (slot->connection) slot->connection->detach_from_thread();
  const Instant now = Clock::now();
  update([&](PoolScheduler::Effects& effects) { scheduler.release_slot(std::move(slot), is_reusable, now, effects); });
}

async::Task<> PoolState::maintain() {
  const PoolScheduler::IdleLimits limits{options.max_idle_connections, options.max_idle_time};
  do {
    update([&](PoolScheduler::Effects& effects) {
      scheduler.maintain(limits, Clock::now(), effects);
      std::erase_if(service_pools, [](const auto& entry) { return entry.second.expired(); });
      publish_gauges(scheduler, options.replica_name);
    });
  } while (co_await async::sleep_for(maintenance_interval, &async::EventLoop::current().get_stop_token()));
}

}  // namespace spindle::pg
