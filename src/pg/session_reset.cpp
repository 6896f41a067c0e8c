#include "pg/session_reset.hpp"

#include <array>
#include <cstdlib>
#include <format>

#include "base/text.hpp"
#include "pg/quote.hpp"

namespace spindle::pg {
namespace {

constexpr Duration recovery_timeout = 2s;

/// Returns the value that libpq takes from the environment variable `name` for each connection, as an SQL literal.
std::string get_startup_value_sql(const char* name) {
  const char* const value = std::getenv(name);
  return value == nullptr || *value == '\0' || text::equal_ignoring_case(value, "default") ? "NULL"
                                                                                           : quote_literal(value);
}

}  // namespace

const Statement& get_session_reset_statement() {
  static const Statement statement{
      .sql = "SELECT pgarachne.reset_session_state()", .key = "reset", .is_always_prepared = true};
  return statement;
}

const Statement& get_full_session_reset_statement() {
  // Unnamed, because a function can replace a named statement.
  static const Statement statement{.sql = std::format("CALL pgarachne.reset_session_fully($1, {}, {}, NULL)",
                                                      get_startup_value_sql("PGTZ"),
                                                      get_startup_value_sql("PGDATESTYLE"))};
  return statement;
}

void send_pooler_reset(Connection& connection) {
  if (!connection.is_direct()) connection.send(get_full_session_reset_statement(), std::array{std::string_view()});
}

std::span<const Statement> get_snapshot_release_statements() {
  static const std::array statements{Statement{.sql = "BEGIN"}, Statement{.sql = "ROLLBACK"}};
  return statements;
}

void check_statement_count(Connection& connection, const Rows& full_reset_result) {
  if (!connection.is_direct()) return;
  const auto count = text::to_integer(full_reset_result.get_value(0, 0));
  if (std::cmp_less(count.value_or(0), connection.count_prepared_statements())) connection.mark_broken();
}

async::Task<> recover_session(Lease lease, bool needs_full_reset) {
  if (lease->is_broken()) co_return;
  const bool is_full_reset = needs_full_reset || !lease->is_direct();
  if (lease->in_transaction()) lease->send("ROLLBACK");
  if (is_full_reset) {
    lease->send(get_full_session_reset_statement(), std::array{std::string_view()});
  } else {
    lease->send(get_session_reset_statement());
  }
  const auto rows = co_await lease->finish_pipeline(Clock::now() + recovery_timeout);
  if (!rows) co_return;
  if (is_full_reset) check_statement_count(*lease, *rows);
  lease->get_session_state().is_dirty = false;
}

}  // namespace spindle::pg
