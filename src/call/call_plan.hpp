#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "call/batching/latency_estimator.hpp"
#include "call/call.hpp"
#include "call/call_options.hpp"
#include "call/typed_statements.hpp"
#include "catalog/call_description.hpp"
#include "catalog/database_catalog.hpp"
#include "jsonschema/input_schema.hpp"
#include "pg/connection.hpp"

namespace spindle::pg {
struct ReplicaRoute;
}

namespace spindle::call {

/// The SQLSTATEs with which the gateway's own statements abort a pipeline.
namespace sqlstate {
inline constexpr std::string_view stale_plan = "PS001";
inline constexpr std::string_view result_too_large = "PS002";
inline constexpr std::string_view key_in_use = "PS003";
inline constexpr std::string_view forbidden_role = "PS004";
}  // namespace sqlstate

/// How a call returns its result: as JSON, as a file function's columns, or as any set's columns in text format.
enum class ResultForm : std::uint8_t { json, files, rows };

ResultForm get_result_form(const Call& call);

/// Where a plan comes from.
struct PlanSource {
  std::shared_ptr<catalog::DatabaseCatalog> catalog;
  catalog::CatalogVersionPtr catalog_version;
  /// When the query for the description was sent.
  Instant loaded_at;
};

/// How one role calls one function, or runs evaluations. It is valid for one version of the catalog.
struct CallPlan {
  /// The statements for one form of the result. `keyed` is for a call with an idempotency key.
  struct Invocation {
    pg::Statement plain;
    pg::Statement keyed;
  };

  /// False when the catalog is known to have changed.
  [[nodiscard]] bool is_current() const;
  /// Whether a call that started at `started_at` must verify the catalog's fingerprint in its own pipeline.
  [[nodiscard]] bool needs_catalog_check(Instant started_at) const;
  [[nodiscard]] bool may_share_plans() const { return source.catalog_version->caller_dependent_functions.empty(); }

  PlanSource source;
  catalog::CallDescription description;
  catalog::MethodName name;
  /// The plans of the method's other overloads. Only the cached plan has them.
  std::vector<std::shared_ptr<const CallPlan>> other_overloads;
  std::optional<Result<jsonschema::InputSchema>> input_schema;

  /// The function runs in a read-only transaction.
  bool is_read_only = true;
  bool hook_may_write = false;
  /// A commit can change something, so its outcome matters.
  bool has_effects = false;
  /// The transaction ends in a rollback, which also resets the session. Such a call may be batched and run twice.
  bool is_repeatable = false;
  /// The transaction needs `pgarachne.attest_caller`.
  bool may_create_links = false;
  /// The session reset must look for statements made by PREPARE.
  bool needs_full_reset = false;
  /// The function takes files, which a custom plan of its statement would copy twice.
  bool needs_generic_plan = false;

  /// The role's settings other than `statement_timeout`, as a JSON object, or empty.
  std::string role_settings;
  std::optional<pg::Statement> hook;
  pg::Statement reserve_key;
  /// For `f(jsonb)`, indexed by ResultForm.
  std::array<Invocation, 3> invocations;
  mutable TypedStatementCache typed_statements;

  /// See pg::SessionState::plan_key.
  std::string plan_key;
  std::size_t plan_key_hash = 0;
  std::size_t role_hash = 0;
  std::size_t function_hash = 0;

  mutable LatencyEstimator latency;
  /// Set when the function has used something that a standby does not support.
  mutable std::atomic<Instant> primary_only_until;
};

using PlanPtr = std::shared_ptr<const CallPlan>;

/// `name` is empty for the plan of evaluations.
PlanPtr make_call_plan(const catalog::MethodName& name, std::string_view role, catalog::CallDescription description,
                       PlanSource source, const CallOptions& options);

struct StatementForm {
  ResultForm result_form = ResultForm::json;
  bool is_keyed = false;
};

/// The statement that calls the typed function of `plan` with the arguments in `mask`.
pg::Statement make_typed_statement(const CallPlan& plan, const catalog::ArgumentMask& mask, StatementForm form,
                                   const CallOptions& options);

/// The statement for Executor::evaluate.
pg::Statement make_evaluation_statement(std::string_view expression, const CallOptions& options);

struct CallRecord;

/// A call with its plan. The pointers must outlive it.
struct PlannedCall {
  [[nodiscard]] const auth::Identity& get_identity() const { return *context->identity; }
  [[nodiscard]] bool is_anonymous() const { return get_identity().credential == auth::Credential::anonymous; }
  [[nodiscard]] bool uses_idempotency_key() const { return call->idempotency_key && !plan->is_read_only; }
  [[nodiscard]] bool is_cancellable() const {
    return (!call->idempotency_key || call->is_key_implicit) && !call->outlives_caller;
  }
  [[nodiscard]] std::string_view get_plan_key() const {
    return has_private_plans || !plan->may_share_plans() ? std::string_view("private") : plan->plan_key;
  }

  const RequestContext* context = nullptr;
  const Call* call = nullptr;
  /// If set, runs in place of a function.
  const pg::Statement* evaluation = nullptr;
  /// Null until the call has been planned.
  PlanPtr plan;
  Instant started_at;
  /// Set if `plan` is that of a typed function.
  std::shared_ptr<const TypedCall> typed_call;
  /// Set for a retry. The call neither uses cached plans nor leaves any for others, so it cannot fail again just
  /// because its role's memberships keep changing.
  bool has_private_plans = false;
  /// Set by Executor::authorize: the call has no params yet, and will not run.
  bool is_authorization_only = false;
  /// The rate limits have counted the call, so a retry does not count again.
  bool is_counted = false;
  /// Receives the call's timings and warnings. May be null.
  CallRecord* record = nullptr;
  /// Set while the call runs on a replica.
  const pg::ReplicaRoute* route = nullptr;
};

bool needs_full_reset(std::span<const PlannedCall> calls);

}  // namespace spindle::call
