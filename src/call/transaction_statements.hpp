#pragma once

#include <array>
#include <string>
#include <vector>

#include "base/time.hpp"
#include "catalog/call_description.hpp"
#include "pg/connection.hpp"

namespace spindle::call {

/// The statements around a call that depend on neither its function nor a setting.
struct FixedStatements {
  pg::Statement set_request;
  pg::Statement discard_plans;
  pg::Statement set_settings;
  pg::Statement set_timeout;
  pg::Statement set_read_only;
  pg::Statement force_generic_plan;
  pg::Statement describe;
  pg::Statement check_catalog;
  pg::Statement attest_caller;
  pg::Statement allocate_block;
  pg::Statement trace_reads;
  pg::Statement savepoint;
  pg::Statement rollback_to_savepoint;
  pg::Statement rollback;
  pg::Statement rollback_and_chain;
  pg::Statement commit;
  pg::Statement get_read_after;
};

const FixedStatements& get_fixed_statements();

struct TransactionMode {
  bool operator==(const TransactionMode&) const = default;

  catalog::IsolationLevel isolation_level = catalog::IsolationLevel::unspecified;
  bool is_read_only = true;
  bool is_deferrable = false;
};

/// The statements that start a transaction and set its identity, in each of their variants.
class TransactionStatements {
 public:
  explicit TransactionStatements(Duration call_timeout);

  [[nodiscard]] const pg::Statement& get_begin(TransactionMode mode) const;
  /// `is_own_login` says that the caller's role is the connection's login.
  [[nodiscard]] const pg::Statement& get_identity(bool is_own_login, bool is_read_only) const;
  /// CALL_TIMEOUT in milliseconds.
  [[nodiscard]] std::string_view get_max_timeout() const { return max_timeout_; }

 private:
  std::string max_timeout_;
  std::vector<pg::Statement> begin_statements_;
  std::array<std::array<pg::Statement, 2>, 2> identity_statements_;
};

}  // namespace spindle::call
