#include "call/transaction_statements.hpp"

#include <algorithm>
#include <format>
#include <limits>

#include "call/call_plan.hpp"

namespace spindle::call {
namespace {

constexpr auto isolation_clauses = std::to_array<std::string_view>(
    {"", " ISOLATION LEVEL READ COMMITTED", " ISOLATION LEVEL REPEATABLE READ", " ISOLATION LEVEL SERIALIZABLE"});

pg::Statement make_shared_statement(std::string key, std::string sql) {
  return {.sql = std::move(sql), .key = std::move(key), .is_always_prepared = true};
}

/// Sets what differs between two calls of one role, from $1 to $5.
constexpr std::string_view set_request_sql =
    "SELECT pg_catalog.set_config('request.jwt.claims', $1, true) IS NULL "
    "OR pg_catalog.set_config('request.id', $2, true) IS NULL "
    "OR pg_catalog.set_config('request.ip', $3, true) IS NULL "
    "OR pg_catalog.set_config('request.headers', $4, true) IS NULL "
    "OR pg_catalog.set_config('request.function', $5, true) IS NULL";

/// The usual case needs no PL/pgSQL, which would cost more than all the rest.
pg::Statement make_identity_statement(bool is_own_login, bool is_read_only, std::string_view max_timeout) {
  return make_shared_statement(
      std::format("identity {:d}{:d}", is_own_login, is_read_only),
      std::format(
          "{0} OR pg_catalog.set_config('role', $6, true) IS NULL {1}"
          "OR CASE WHEN pg_catalog.pg_has_role(0::pg_catalog.oid, 'USAGE') {2}"
          "OR $7 OPERATOR(pg_catalog.<>) '' "
          "OR pg_catalog.current_setting('statement_timeout') OPERATOR(pg_catalog.<>) '0' "
          "THEN pgarachne.check_identity({3}, $7, '{4}') "
          "ELSE pg_catalog.set_config('statement_timeout', '{4}', true) END IS NULL",
          set_request_sql, is_read_only ? "" : "OR pg_catalog.set_config('pgarachne.token_id', $8, true) IS NULL ",
          is_own_login ? "" : "OR current_user OPERATOR(pg_catalog.=) session_user ", is_own_login, max_timeout));
}

}  // namespace

const FixedStatements& get_fixed_statements() {
  static const FixedStatements statements{
      .set_request = make_shared_statement("request", std::string(set_request_sql)),
      .discard_plans = make_shared_statement("discard", "DISCARD PLANS"),
      .set_settings = make_shared_statement("settings",
                                            "SELECT pg_catalog.count(pg_catalog.set_config(key, value, true)) "
                                            "FROM pg_catalog.json_each_text($1::pg_catalog.json)"),
      .set_timeout = make_shared_statement("timeout", "SELECT pgarachne.set_timeout($1, $2, $3)"),
      .set_read_only = make_shared_statement("read only", "SET TRANSACTION READ ONLY"),
      .force_generic_plan = {.sql = "SELECT pgarachne.force_generic_plan()"},
      .describe = make_shared_statement("describe", "SELECT pgarachne.describe_call($1::pg_catalog.jsonb)"),
      .check_catalog = make_shared_statement(
          "check", std::format("SELECT pgarachne.get_catalog_fingerprint() OPERATOR(pg_catalog.=) $1::pg_catalog.int8 "
                               "OR pgarachne.raise_error('{}', 'the catalog has changed')",
                               sqlstate::stale_plan)),
      .attest_caller = {.sql = "SELECT pgarachne.attest_caller($1, $2)"},
      // The function behind the cast to `character(n)`, because an administrator may have revoked `repeat`.
      .allocate_block = {.sql = "SELECT pg_catalog.bpchar(''::pg_catalog.bpchar, $1::pg_catalog.int4, true) IS NULL"},
      .trace_reads = {.sql = "SELECT pgarachne.trace_reads($1::pg_catalog.oid[])"},
      .savepoint = make_shared_statement("savepoint", "SAVEPOINT call"),
      .rollback_to_savepoint = make_shared_statement("rollback to", "ROLLBACK TO call"),
      .rollback = make_shared_statement("rollback", "ROLLBACK"),
      .rollback_and_chain = make_shared_statement("chain", "ROLLBACK AND CHAIN"),
      // Unnamed, because the function that has just run can have replaced a named statement.
      .commit = {.sql = "COMMIT"},
      .get_read_after = {.sql = "SELECT pgarachne.get_read_after()"},
  };
  return statements;
}

TransactionStatements::TransactionStatements(Duration call_timeout)
    : max_timeout_(std::to_string(std::clamp<std::int64_t>(call_timeout / 1ms, 1, std::numeric_limits<int>::max()))) {
  for (const std::string_view isolation : isolation_clauses) {
    // There is no READ WRITE: it would override the database's default, and fail on a standby.
    for (const std::string_view modes : {"", " DEFERRABLE", " READ ONLY", " READ ONLY DEFERRABLE"}) {
      begin_statements_.push_back(make_shared_statement(std::format("begin {}", begin_statements_.size()),
                                                        std::format("BEGIN{}{}", isolation, modes)));
    }
  }
  for (const bool is_own_login : {false, true}) {
    identity_statements_.at(is_own_login ? 1 : 0) = {make_identity_statement(is_own_login, false, max_timeout_),
                                                     make_identity_statement(is_own_login, true, max_timeout_)};
  }
}

const pg::Statement& TransactionStatements::get_begin(TransactionMode mode) const {
  return begin_statements_[(std::size_t{std::to_underlying(mode.isolation_level)} * 4) + (mode.is_read_only ? 2 : 0) +
                           (mode.is_deferrable ? 1 : 0)];
}

const pg::Statement& TransactionStatements::get_identity(bool is_own_login, bool is_read_only) const {
  return identity_statements_[is_own_login ? 1 : 0][is_read_only ? 1 : 0];
}

}  // namespace spindle::call
