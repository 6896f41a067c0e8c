#include "api/live/function_registry.hpp"

#include <array>
#include <format>

#include "base/text.hpp"
#include "catalog/database_catalog.hpp"
#include "json/view.hpp"
#include "pg/pool/pool.hpp"
#include "telemetry/log.hpp"

namespace spindle::api::live {
namespace {

/// Returns false if the previous interval of `key` has not ended.
bool start_interval(LruCache<Instant>& start_times, std::string key, Duration interval) {
  const Instant* const started_at = start_times.find(key);
  if (started_at != nullptr && Clock::now() - *started_at < interval) return false;
  start_times.put(std::move(key), Clock::now());
  return true;
}

}  // namespace

async::Task<Result<std::shared_ptr<const FunctionAnalysis>>> FunctionRegistry::get_analysis(std::int64_t function_oid,
                                                                                            std::int64_t catalog_hash) {
  std::string key = std::format("{} {} {}", function_oid, catalog_hash, generation_);
  if (const auto* cached = analyses_.find(key)) co_return *cached;

  const std::string oid_text = std::to_string(function_oid);
  const std::array<std::string_view, 1> params{oid_text};
  const auto rows = co_await pool_.query(pool_.service(database_),
                                         "SELECT pgarachne.analyze_live_function($1::pg_catalog.oid)", params);
  if (!rows) co_return std::unexpected(rows.error());
  const auto description = json::View::from_trusted(rows->get_value(0, 0));
  auto analysis = std::make_shared<FunctionAnalysis>();
  analysis->catches_errors = description["catches_errors"].is_true();
  analysis->reads_client_address = description["reads_client_address"].is_true();
  for (const json::View table : description["tables"].get_elements()) {
    analysis->table_oids.push_back(table.as_integer().value_or(0));
  }
  co_return analyses_.put(std::move(key), std::move(analysis));
}

async::Task<Result<bool>> FunctionRegistry::may_read_client_address(std::int64_t function_oid) {
  const auto rows = co_await pool_.query(pool_.service(database_), "SELECT pgarachne.get_catalog_fingerprint()");
  if (!rows) co_return std::unexpected(rows.error());
  const std::int64_t fingerprint = text::to_integer(rows->get_value(0, 0)).value_or(0);
  const auto analysis = co_await get_analysis(function_oid, catalog::CatalogVersion::get_object_hash(fingerprint));
  if (!analysis) co_return std::unexpected(analysis.error());
  co_return (*analysis)->reads_client_address;
}

async::Task<> FunctionRegistry::record_untracked_read(std::string method, std::int64_t table_oid) {
  const std::string table = std::to_string(table_oid);
  std::string key = std::format("{} {}", table, method);
  if (!start_interval(record_times_, std::move(key), 24h)) co_return;

  const std::array<std::string_view, 2> params{method, table};
  const auto rows = co_await pool_.query(
      pool_.service(database_),
      "SELECT $2::pg_catalog.oid::pg_catalog.regclass, pgarachne.record_untracked_read($1, $2::pg_catalog.oid)",
      params);
  log::info("A live query reads a table that is not tracked; see pgarachne.track_table",
            {{"database", database_}, {"method", method}, {"table", rows ? rows->get_value(0, 0) : table}});
}

void FunctionRegistry::record_trace_error(const std::string& method, std::string_view cause) {
  if (!start_interval(trace_error_times_, method, 1min)) return;
  log::warn("pgarachne.trace_reads failed; the live query follows every tracked table that its function can reach",
            {{"database", database_}, {"method", method}, {"cause", cause}});
}

}  // namespace spindle::api::live
