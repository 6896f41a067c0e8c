#include "api/live/dependency_tracker.hpp"

#include <algorithm>
#include <utility>

#include "json/writer.hpp"

namespace spindle::api::live {
namespace {

constexpr std::string_view describe_tables_sql =
    "pgarachne.describe_dependencies("
    "ARRAY(SELECT pg_catalog.jsonb_array_elements_text($1)::pg_catalog.oid))";

std::string format_table_oids(const FunctionAnalysis& analysis) {
  json::Writer array;
  array.begin_array();
  for (const std::int64_t table_oid : analysis.table_oids) array.number(table_oid);
  return array.end_array().take();
}

}  // namespace

DependencyTracker::DependencyTracker(ChangeIndex& index, FunctionRegistry& functions, call::Executor& executor,
                                     const std::function<void()>& request_run)
    : index_(index),
      functions_(functions),
      executor_(executor),
      request_run_(request_run),
      watcher_(index, request_run) {}

call::ReadTrace* DependencyTracker::begin_run() {
  if (std::exchange(is_reset_pending_, false)) {
    watcher_.clear();
    trace_ = {};
    catalog_hash_.reset();
    is_complete_ = false;
  }
  change_count_at_start_ = index_.get_change_count();
  trace_.report.clear();
  return is_complete_ ? nullptr : &trace_;
}

async::Task<Status> DependencyTracker::finish_run(const call::RequestContext& context, const call::Outcome& outcome) {
  // The function does not exist, or is not read-only.
  if (outcome.function_oid == 0 || (!outcome.result && outcome.result.error().code == ErrorCode::invalid_request)) {
    co_return Status{};
  }
  // The function, a view or a policy may have been replaced.
  if (std::exchange(catalog_hash_, outcome.catalog_hash).value_or(outcome.catalog_hash) != outcome.catalog_hash)
    reset();
  if (is_complete_ || is_reset_pending_) co_return Status{};

  const auto report = json::View::from_trusted(trace_.report.empty() ? "null" : std::string_view(trace_.report));
  const auto trace_error = report["error"].as_string();
  if (trace_error) functions_.record_trace_error(outcome.method_label, *trace_error);
  const bool is_traced = !trace_.report.empty() && !trace_error;
  if (is_traced && report.is(json::Kind::object)) {
    trace_.known_relations = report["relations"].as_string().value_or("{}");
    watch_changes(report);
    for (const json::View table : report["untracked"].get_elements()) {
      co_await functions_.record_untracked_read(outcome.method_label, table.as_integer().value_or(0));
    }
  }

  const auto analysis = co_await functions_.get_analysis(outcome.function_oid, outcome.catalog_hash);
  if (!analysis) co_return std::unexpected(analysis.error());
  // An error releases the locks that a trace reads, so it may depend on any table that the function can read.
  if ((!is_traced || (*analysis)->catches_errors) && !watches_all_tables(**analysis)) {
    const auto description =
        co_await executor_.evaluate(context, std::string(describe_tables_sql), format_table_oids(**analysis));
    if (!description) co_return std::unexpected(description.error());
    watch_changes(json::View::from_trusted(description->json()));
  }
  // Without one trace, neither the tables of DB_PRE_REQUEST nor the untracked ones are known.
  is_complete_ = is_traced && watches_all_tables(**analysis);
  if (is_complete_) trace_ = {};
  co_return Status{};
}

void DependencyTracker::reset() {
  is_reset_pending_ = true;
  request_run_();
}

void DependencyTracker::watch_changes(json::View description) {
  for (const RowSet& rows : read_row_sets(description["changes"])) watcher_.add(rows, change_count_at_start_);
}

bool DependencyTracker::watches_all_tables(const FunctionAnalysis& analysis) const {
  return std::ranges::all_of(analysis.table_oids, [&](std::int64_t oid) { return watcher_.watches_table(oid); });
}

}  // namespace spindle::api::live
