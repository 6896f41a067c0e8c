// These statements are parsed under the caller's search_path, so every name in them is qualified.
#include "call/call_plan.hpp"

#include <algorithm>
#include <format>
#include <utility>

#include "base/crypto.hpp"
#include "catalog/invocation.hpp"
#include "json/writer.hpp"
#include "pg/quote.hpp"

namespace spindle::call {
namespace {

using catalog::FunctionInfo;

constexpr std::string_view reserved_request_sql = "pg_catalog.current_setting('pgarachne.reserved_request')";

std::string make_raise_sql(std::string_view sqlstate, std::string_view message) {
  return std::format("pgarachne.raise_error('{}', {})", sqlstate, pg::quote_literal(message));
}

/// PostgreSQL checks USAGE, and EXECUTE on an inlined function, only while it plans. This checks on every execution,
/// and that EXECUTE is held by name: the ACL is the one that was described, and the role is still its grantee.
/// `types_guard` is that of catalog::Invocation.
std::string make_guard_sql(const FunctionInfo& function, std::string_view types_guard = {}) {
  const std::string may_execute =
      function.grantee_oid
          ? std::format("pg_catalog.pg_has_role({}::pg_catalog.oid, 'USAGE')", *function.grantee_oid)
          : std::format("pg_catalog.has_function_privilege({}::pg_catalog.oid, 'EXECUTE')", function.oid);
  return std::format(
      "(pgarachne.is_function_unchanged('{}', '{}') AND {} "
      "AND pg_catalog.has_schema_privilege({}::pg_catalog.oid, 'USAGE'){} OR {})",
      function.oid, function.version, may_execute, function.schema_oid, types_guard,
      make_raise_sql(sqlstate::stale_plan, "the function or its privileges have changed"));
}

/// The function's result as json or text, whose binary form is the JSON itself. Each cast would copy it.
std::string make_result_sql(const std::string& invocation, const FunctionInfo& function) {
  using enum catalog::ResultType;
  switch (function.result_type) {
    case json: return invocation;
    case jsonb: return invocation + "::pg_catalog.text";
    case none: return std::format("CASE WHEN {} IS NULL THEN NULL::pg_catalog.text END", invocation);
    case set:
      return std::format(
          "(SELECT COALESCE(pg_catalog.json_agg(s.v){}, '[]') FROM (SELECT {} AS v) AS s)",
          function.null_row_test.empty() ? "" : std::format(" FILTER (WHERE NOT s.v {})", function.null_row_test),
          invocation);
    case http_response:
    case other: break;
  }
  return std::format("pg_catalog.to_json({})", invocation);
}

/// A webhook's result is a JSON object: either `{"json": ...}`, or what `pgarachne.format_http_response` returns.
std::string make_webhook_result_sql(const std::string& invocation, std::string_view result, catalog::ResultType type) {
  using enum catalog::ResultType;
  if (type == http_response) return std::format("pgarachne.format_http_response({})", invocation);
  if (type == none) return std::format(R"(COALESCE({}, '{{"status":204}}'))", result);
  return std::format("pg_catalog.json_build_object('json', ({})::pg_catalog.json)", result);
}

/// Column `r`, if it has at most `max_bytes`. PostgreSQL checks this, so a larger result is neither committed nor sent.
std::string make_checked_result_sql(std::size_t max_bytes) {
  // Only the stored size is available without a copy, and neither pglz nor LZ4 exceeds this ratio.
  constexpr std::size_t max_compression_ratio = 256;
  return std::format(
      "CASE WHEN pg_catalog.pg_column_size(r) OPERATOR(pg_catalog.<=) {} "
      "AND pg_catalog.pg_client_encoding() OPERATOR(pg_catalog.=) 'UTF8' OR pgarachne.check_result(r, {}) THEN r END",
      max_bytes / max_compression_ratio, max_bytes);
}

/// OFFSET 0 keeps the planner from repeating the call for each use of `r`.
std::string make_select_sql(std::string_view result, std::string_view guard, std::size_t max_bytes,
                            bool is_repeatable) {
  // The transaction's age, by PostgreSQL's clock. And session-level advisory locks, which would survive the rollback.
  constexpr std::string_view repeatable_columns =
      ", pg_catalog.clock_timestamp() OPERATOR(pg_catalog.-) pg_catalog.now(), pg_catalog.pg_advisory_unlock_all()";
  return std::format("SELECT {}{} FROM (SELECT {} AS r WHERE {} OFFSET 0) AS call", make_checked_result_sql(max_bytes),
                     is_repeatable ? repeatable_columns : "", result, guard);
}

std::string make_keyed_select_sql(std::string_view result, std::string_view guard, std::size_t max_bytes) {
  return std::format(
      "SELECT pgarachne.store_result(pg_catalog.convert_to({}::pg_catalog.text, 'UTF8'), k) "
      "FROM (SELECT {} AS k, {} AS r WHERE {} OFFSET 0) AS call",
      make_checked_result_sql(max_bytes), reserved_request_sql, result, guard);
}

/// Unnamed, because libpq can enable single-row mode only for the statement whose reply is next.
pg::Statement make_file_statement(std::string_view invocation, catalog::FileColumns columns, std::string_view guard,
                                  std::size_t max_bytes) {
  // libpq buffers and copies a whole row without yielding, so a large file is sent as several rows.
  constexpr std::size_t chunk_bytes = std::size_t{512} * 1024;
  // The concatenation detoasts the content, and OFFSET makes that happen once instead of for each chunk.
  const std::string files_sql = std::format(
      "SELECT f.path::pg_catalog.text, CASE WHEN f.content IS NULL "
      "OR pg_catalog.octet_length(f.content) OPERATOR(pg_catalog.<=) {} OR {} "
      "THEN pg_catalog.byteacat(f.content, '') END, {}::pg_catalog.text, {}::pg_catalog.bool "
      "FROM {} AS f WHERE {} OFFSET 0",
      max_bytes, make_raise_sql(sqlstate::result_too_large, "a file is too large"),
      columns.media_type_column.empty() ? "NULL" : std::format("f.{}", columns.media_type_column),
      columns.has_store_only ? "f.store_only" : "NULL", invocation, guard);
  // The planner expects 10 rows from unnest. It would expect 1,000 from generate_series, which can trigger JIT.
  return {.sql = std::format(
              "SELECT path, pg_catalog.substr(content, ((number OPERATOR(pg_catalog.-) 1) OPERATOR(pg_catalog.*) {0} "
              "OPERATOR(pg_catalog.+) 1)::pg_catalog.int4, {0}), media_type, store_only, "
              "number OPERATOR(pg_catalog.>) 1 FROM ({1}) AS files (path, content, media_type, store_only), "
              "pg_catalog.unnest(pg_catalog.array_fill(true, ARRAY[(COALESCE(pg_catalog.octet_length(content), 0) "
              "OPERATOR(pg_catalog.-) 1) OPERATOR(pg_catalog./) {0} OPERATOR(pg_catalog.+) 1])) "
              "WITH ORDINALITY AS chunks (unused, number)",
              chunk_bytes, files_sql),
          .format = pg::Format::binary,
          .takes_jsonb = true};
}

pg::Statement make_prepared_statement(std::string sql, bool takes_jsonb = true) {
  // The longest string that needs no allocation.
  constexpr std::size_t key_bytes = 15;
  std::string key = crypto::sha256(sql).substr(0, key_bytes);
  return {.sql = std::move(sql), .key = std::move(key), .format = pg::Format::binary, .takes_jsonb = takes_jsonb};
}

/// Monitoring views cut long statements, so the function's name comes first: after SELECT, because pg_stat_statements
/// drops a leading comment in PostgreSQL 18. Without an asterisk the name cannot end the comment.
std::string insert_name_comment(std::string select_sql, std::string label) {
  std::ranges::replace(label, '*', '?');
  return select_sql.insert(std::string_view("SELECT ").size(), std::format("/* {} */ ", label));
}

pg::Statement make_call_statement(const CallPlan& plan, const catalog::Invocation& invocation, StatementForm form,
                                  const CallOptions& options) {
  const FunctionInfo& function = *plan.description.function;
  std::string guard = make_guard_sql(function, invocation.types_guard);
  if (form.is_keyed) {
    guard += std::format(" AND ({} OPERATOR(pg_catalog.<>) '' OR {})", reserved_request_sql,
                         make_raise_sql(sqlstate::key_in_use, "the idempotency key has been used"));
  }
  if (plan.needs_generic_plan) guard += " AND pgarachne.restore_plan_cache_mode()";
  if (form.result_form == ResultForm::files) {
    pg::Statement statement =
        make_file_statement(invocation.sql, *function.file_columns, guard, options.max_file_bytes);
    statement.sql = insert_name_comment(std::move(statement.sql), function.label);
    return statement;
  }
  // Unnamed, like a file statement.
  if (form.result_form == ResultForm::rows) {
    return {.sql = insert_name_comment(std::format("SELECT * FROM {} WHERE {}", invocation.sql, guard), function.label),
            .takes_jsonb = true};
  }

  std::string result = make_result_sql(invocation.sql, function);
  if (function.signature && function.signature->null_row) {
    result = std::format("pgarachne.replace_null_row({}::pg_catalog.text, {})", result,
                         pg::quote_literal(*function.signature->null_row));
  }
  if (function.is_webhook) result = make_webhook_result_sql(invocation.sql, result, function.result_type);
  return make_prepared_statement(insert_name_comment(
      form.is_keyed ? make_keyed_select_sql(result, guard, options.max_response_bytes)
                    : make_select_sql(result, guard, options.max_response_bytes, plan.is_repeatable),
      function.label));
}

void add_function_statements(CallPlan& plan, const CallOptions& options) {
  const FunctionInfo& function = *plan.description.function;
  if (!function.is_read_only) {
    plan.reserve_key = make_prepared_statement(
        std::format("SELECT state, first_result FROM pgarachne.reserve_request($1, $2, {}, '{} ms') WHERE {}",
                    pg::quote_literal(plan.name.sql()), options.key_retention.count(), make_guard_sql(function)));
  }
  if (function.signature) return;

  const catalog::Invocation invocation{.sql = function.label == "capabilities" ? "pgarachne.format_capabilities()"
                                                                               : plan.name.sql() + "($1)"};
  const auto add_statements = [&](ResultForm form) {
    CallPlan::Invocation& statements = plan.invocations.at(std::to_underlying(form));
    statements.plain = make_call_statement(plan, invocation, {form, false}, options);
    if (!function.is_read_only) statements.keyed = make_call_statement(plan, invocation, {form, true}, options);
  };
  add_statements(ResultForm::json);
  if (function.file_columns) add_statements(ResultForm::files);
  if (function.result_type == catalog::ResultType::set) add_statements(ResultForm::rows);
}

/// The hook follows PostgreSQL's ordinary rule, so a grant to PUBLIC counts.
pg::Statement make_hook_statement(const catalog::MethodName& hook) {
  return make_prepared_statement(
      std::format("SELECT {}() IS NULL "
                  "WHERE pg_catalog.has_function_privilege({}::pg_catalog.regprocedure::pg_catalog.oid, 'EXECUTE') "
                  "AND pg_catalog.has_schema_privilege({}::pg_catalog.regnamespace::pg_catalog.oid, 'USAGE') OR {}",
                  hook.sql(), pg::quote_literal(hook.sql() + "()"),
                  pg::quote_literal(pg::quote_identifier(hook.schema)),
                  make_raise_sql("42501", "permission denied for the DB_PRE_REQUEST function")),
      false);
}

std::string omit_statement_timeout(std::string_view role_settings) {
  json::Writer settings;
  settings.begin_object();
  for (const auto& [name, value] : json::View::from_trusted(role_settings).get_members()) {
    if (name != "statement_timeout") settings.key(name).raw(value.get_raw());
  }
  std::string result = settings.end_object().take();
  return result == "{}" ? "" : result;
}

}  // namespace

ResultForm get_result_form(const Call& call) {
  if (call.files == nullptr) return ResultForm::json;
  return call.files->takes_any_columns() ? ResultForm::rows : ResultForm::files;
}

bool CallPlan::is_current() const {
  using catalog::CatalogVersion;
  const std::int64_t latest = source.catalog->get_fingerprint();
  const std::int64_t own = source.catalog_version->fingerprint;
  // If only roles have changed, a recently loaded plan stays in use, so that frequent changes do not make every call
  // reload.
  return own == latest || (CatalogVersion::get_object_hash(own) == CatalogVersion::get_object_hash(latest) &&
                           Clock::now() - source.loaded_at < catalog::max_catalog_age / 2);
}

bool CallPlan::needs_catalog_check(Instant started_at) const {
  const Instant min_verified_at = started_at - catalog::max_catalog_age;
  return source.loaded_at < min_verified_at && (source.catalog->get_verified_at() < min_verified_at || !is_current());
}

PlanPtr make_call_plan(const catalog::MethodName& name, std::string_view role, catalog::CallDescription description,
                       PlanSource source, const CallOptions& options) {
  auto plan = std::make_shared<CallPlan>();
  plan->source = std::move(source);
  plan->name = name;
  for (catalog::CallDescription& overload : std::exchange(description.other_overloads, {})) {
    plan->other_overloads.push_back(make_call_plan(name, role, std::move(overload), plan->source, options));
  }
  plan->description = std::move(description);
  const std::optional<FunctionInfo>& function = plan->description.function;
  const catalog::Effects hook_effects = plan->description.hook_effects;
  const catalog::Effects effects = function ? function->effects : catalog::Effects{};

  plan->is_read_only = !function || function->is_read_only;
  plan->hook_may_write = hook_effects.may_write || hook_effects.has_side_effects;
  plan->has_effects = !plan->is_read_only || effects.has_side_effects || plan->hook_may_write;
  // An evaluation is not analyzed, and can reach an application's views and policies.
  plan->is_repeatable = function && !plan->has_effects;
  plan->may_create_links = (!plan->is_read_only && effects.may_create_links) || hook_effects.may_create_links;
  plan->needs_full_reset = !function || effects.has_dynamic_sql || hook_effects.has_dynamic_sql;
  plan->needs_generic_plan = function && !function->upload_types.empty();

  plan->role_settings = omit_statement_timeout(plan->description.role.settings);
  plan->plan_key =
      std::format("{} {}", catalog::CatalogVersion::get_object_hash(plan->source.catalog_version->fingerprint),
                  plan->description.role.planning_privileges);
  plan->plan_key_hash = std::hash<std::string>{}(plan->plan_key);
  plan->role_hash = std::hash<std::string_view>{}(role);
  plan->function_hash = std::hash<std::string>{}(name.sql());

  if (options.hook) plan->hook = make_hook_statement(*options.hook);
  if (function && function->missing_grants.empty()) {
    if (function->input_block) plan->input_schema = jsonschema::InputSchema::compile(*function->input_block);
    add_function_statements(*plan, options);
  }
  return plan;
}

pg::Statement make_typed_statement(const CallPlan& plan, const catalog::ArgumentMask& mask, StatementForm form,
                                   const CallOptions& options) {
  catalog::Invocation invocation = build_invocation(plan.name, *plan.description.function->signature, mask);
  // The guard has the function's OID and version, so the key of the SQL also identifies the parameter types.
  pg::Statement statement = make_call_statement(plan, invocation, form, options);
  statement.takes_jsonb = false;
  statement.parameter_types = std::move(invocation.parameter_types);
  return statement;
}

pg::Statement make_evaluation_statement(std::string_view expression, const CallOptions& options) {
  return {.sql = make_select_sql(std::format("({})::pg_catalog.text", expression), "true", options.max_response_bytes,
                                 false),
          .format = pg::Format::binary,
          .takes_jsonb = true};
}

bool needs_full_reset(std::span<const PlannedCall> calls) {
  return std::ranges::any_of(calls, [](const PlannedCall& call) { return call.plan && call.plan->needs_full_reset; });
}

}  // namespace spindle::call
