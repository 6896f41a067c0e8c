#include "auth/service_query.hpp"

#include "auth/errors.hpp"
#include "pg/pool/pool.hpp"
#include "telemetry/sampled_log.hpp"

namespace spindle::auth {

async::Task<Result<pg::Rows>> run_service_query(pg::Pool& pool, std::string_view database, std::string sql,
                                                std::vector<std::string> params) {
  constexpr std::string_view read_only_sqlstate = "25006";
  const std::vector<std::string_view> param_views(params.begin(), params.end());
  auto rows = co_await pool.query(pool.service(database), sql, param_views);
  if (rows || rows.error().code == ErrorCode::not_found) co_return rows;
  if (auto outage = to_outage_error(rows.error())) co_return std::unexpected(std::move(*outage));
  const std::string& sqlstate = rows.error().sqlstate;
  if (sqlstate == read_only_sqlstate) {
    co_return std::unexpected(Error{.code = ErrorCode::unavailable,
                                    .message = "The database is read-only",
                                    .retry_after_seconds = 1,
                                    .sqlstate = sqlstate});
  }
  // PostgreSQL's message is omitted, because it can quote a parameter.
  log::write_sampled(log::Level::error,
                     "A session or passkey query failed. `pgspindle doctor` checks the privileges of DB_USER",
                     {{"database", database}, {"sqlstate", sqlstate}, {"statement", sql}});
  co_return std::unexpected(
      Error{.code = ErrorCode::internal, .message = "A session or passkey query failed", .sqlstate = sqlstate});
}

}  // namespace spindle::auth
