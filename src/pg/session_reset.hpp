#pragma once

#include <span>

#include "async/task.hpp"
#include "pg/connection.hpp"
#include "pg/pool/pool.hpp"

/// A connection returns to the pool with a clean session: whoever runs an application's SQL on it also resets it.
namespace spindle::pg {

/// `pgarachne.reset_session_state`. It leaves statements made by PREPARE, and is itself a prepared statement.
const Statement& get_session_reset_statement();
/// `pgarachne.reset_session_fully`, whose parameter is a plan key. Pass its result to `check_statement_count`.
const Statement& get_full_session_reset_statement();

/// Queues a full reset if `connection` leads to a pooler, where another client may have used the session last.
void send_pooler_reset(Connection& connection);
/// The full reset leaves an implicit transaction that has a snapshot. These statements end it, so that the next BEGIN
/// can set an isolation level or DEFERRABLE.
std::span<const Statement> get_snapshot_release_statements();

/// Marks `connection` as broken if a function has deallocated any of its prepared statements.
void check_statement_count(Connection& connection, const Rows& full_reset_result);

/// Rolls back and resets a dirty session. If that fails too, the pool closes the connection.
async::Task<> recover_session(Lease lease, bool needs_full_reset);

}  // namespace spindle::pg
