#include "call/transaction_builder.hpp"

#include <algorithm>
#include <bit>

#include "json/writer.hpp"
#include "pg/session_reset.hpp"

namespace spindle::call {
namespace {

void add_step(Pipeline& pipeline, Stage stage, std::size_t call_index, const pg::Statement& statement,
              std::initializer_list<std::string_view> params = {}) {
  Step& step = pipeline.steps.emplace_back(stage, call_index, &statement);
  std::ranges::copy(params, step.params.begin());
  step.param_count = params.size();
}

std::string_view get_function_label(const PlannedCall& call) {
  return call.plan && call.plan->description.function ? std::string_view(call.plan->description.function->label) : "";
}

void add_request_settings(Pipeline& pipeline, const PlannedCall& call, std::size_t index) {
  const RequestContext& context = *call.context;
  add_step(pipeline, Stage::call_settings, index, get_fixed_statements().set_request,
           {context.identity->claims, context.request_id, context.client_address, context.headers,
            get_function_label(call)});
}

/// Whether two reads may be subtransactions of one transaction, which saves setting and checking the role again.
/// They then have the same `now()`, so both must be short, and from different requests, which have no order.
bool can_share_transaction(const PlannedCall& first, const PlannedCall& second) {
  const auto is_sharable = [](const PlannedCall& call) {
    return !call.has_private_plans && call.plan->may_share_plans() && !call.plan->may_create_links &&
           call.plan->latency.is_batch_eligible(call.started_at);
  };
  return first.context != second.context && first.get_identity().role == second.get_identity().role &&
         first.plan->source.catalog_version->fingerprint == second.plan->source.catalog_version->fingerprint &&
         is_sharable(first) && is_sharable(second);
}

std::string_view store_param(Pipeline& pipeline, std::string value) {
  return pipeline.storage.emplace_front(std::move(value));
}

/// Behind a pooler each transaction can get another session, which any client may have used last.
Pipeline start_pipeline(Pipeline::Ending ending, std::span<const PlannedCall> calls, SessionInfo& session) {
  constexpr std::size_t usual_steps_per_call = 3;
  Pipeline pipeline{.ending = ending};
  pipeline.steps.reserve((calls.size() + 1) * usual_steps_per_call);
  if (!session.is_direct) {
    session.plan_key = calls.front().plan ? calls.front().get_plan_key() : "";
    add_step(pipeline, Stage::pooler_reset, 0, pg::get_full_session_reset_statement(), {session.plan_key});
  }
  return pipeline;
}

void add_catalog_check(Pipeline& pipeline, const PlannedCall& call, std::size_t index) {
  if (!call.plan->needs_catalog_check(call.started_at)) return;
  std::string fingerprint = std::to_string(call.plan->source.catalog_version->fingerprint);
  const bool is_checked = std::ranges::any_of(pipeline.steps, [&](const Step& step) {
    return step.stage == Stage::catalog_check && step.params.front() == fingerprint;
  });
  if (is_checked) return;
  add_step(pipeline, Stage::catalog_check, index, get_fixed_statements().check_catalog,
           {store_param(pipeline, std::move(fingerprint))});
}

void add_invocation(Pipeline& pipeline, const PlannedCall& planned, std::size_t index) {
  const Call& call = *planned.call;
  if (planned.evaluation != nullptr) {
    add_step(pipeline, Stage::call, index, *planned.evaluation, {call.params});
    return;
  }
  const CallPlan& plan = *planned.plan;
  const bool is_keyed = planned.uses_idempotency_key();
  if (is_keyed) add_step(pipeline, Stage::reserve_key, index, plan.reserve_key, {call.params, *call.idempotency_key});
  if (planned.typed_call) {
    if (plan.needs_generic_plan)
      add_step(pipeline, Stage::call_settings, index, get_fixed_statements().force_generic_plan);
    add_step(pipeline, call.files != nullptr ? Stage::files : Stage::call, index, *planned.typed_call->statement);
    pipeline.steps.back().typed_params = planned.typed_call->arguments.values;
    pipeline.steps.back().binary_params = planned.typed_call->binary_params;
    return;
  }
  const CallPlan::Invocation& invocation = plan.invocations.at(std::to_underlying(get_result_form(call)));
  add_step(pipeline, call.files != nullptr ? Stage::files : Stage::call, index,
           is_keyed ? invocation.keyed : invocation.plain, {call.params});
}

bool are_functions_read_only(std::span<const PlannedCall> calls) {
  return std::ranges::all_of(calls, [](const PlannedCall& call) { return call.plan->is_read_only; });
}

/// PostgreSQL copies a result three times, and glibc returns that memory to the kernel after every call, so page
/// faults take most of the time. Once a process has freed a larger block, glibc keeps up to twice that much.
std::size_t get_malloc_threshold(std::size_t result_bytes) {
  constexpr std::size_t kib = 1024;
  return result_bytes < 32 * kib || result_bytes >= 4 * kib * kib ? 0 : std::bit_ceil(result_bytes + 1) * 2;
}

/// The reset follows the commit, because deferred triggers run at the commit and need the caller's identity.
void add_commit(Pipeline& pipeline, std::span<const PlannedCall> calls, SessionInfo session, bool has_replicas) {
  const std::size_t last_index = calls.size() - 1;
  pipeline.commits_effects = std::ranges::any_of(calls, [](const PlannedCall& call) { return call.plan->has_effects; });
  add_step(pipeline, Stage::end_transaction, last_index, get_fixed_statements().commit);
  if (!session.is_direct || needs_full_reset(calls)) {
    add_step(pipeline, Stage::full_reset, last_index, pg::get_full_session_reset_statement(), {""});
  } else {
    add_step(pipeline, Stage::reset, last_index, pg::get_session_reset_statement());
  }
  if (has_replicas && pipeline.commits_effects) {
    add_step(pipeline, Stage::read_after, last_index, get_fixed_statements().get_read_after);
  }
}

}  // namespace

SessionInfo get_session_info(pg::Connection& connection) {
  const pg::SessionState& state = connection.get_session_state();
  return {connection.is_direct(), state.plan_key, state.malloc_threshold_bytes};
}

TransactionBuilder::TransactionBuilder(const CallOptions& options)
    : has_replicas_(options.has_replicas),
      api_prefix_(options.api_prefix),
      public_path_(options.public_path),
      statements_(options.call_timeout) {}

Pipeline TransactionBuilder::build_describe(const PlannedCall& call, std::string_view request,
                                            SessionInfo session) const {
  Pipeline pipeline = start_pipeline(Pipeline::Ending::rollback, {&call, 1}, session);
  add_identity(pipeline, call, 0, true);
  add_step(pipeline, Stage::describe, 0, get_fixed_statements().describe, {request});
  return pipeline;
}

Pipeline TransactionBuilder::build_reads(std::span<const PlannedCall> calls, SessionInfo session) const {
  Pipeline pipeline = start_pipeline(Pipeline::Ending::rollback, calls, session);
  const FixedStatements& statements = get_fixed_statements();
  const pg::Statement* previous_ending = &statements.rollback;
  for (std::size_t index = 0; index < calls.size(); ++index) {
    const auto call = calls.subspan(index, 1);
    const TransactionMode mode = get_transaction_mode(call);
    const pg::Statement* ending = &statements.rollback;
    if (index + 1 < calls.size() && get_transaction_mode(calls.subspan(index + 1, 1)) == mode) {
      ending = can_share_transaction(calls[index], calls[index + 1]) ? &statements.rollback_to_savepoint
                                                                     : &statements.rollback_and_chain;
    }
    if (previous_ending == &statements.rollback_to_savepoint) {
      add_request_settings(pipeline, calls[index], index);
    } else {
      if (previous_ending == &statements.rollback) add_begin(pipeline, mode, index);
      add_role(pipeline, call, index, session);
      if (ending == &statements.rollback_to_savepoint)
        add_step(pipeline, Stage::call_settings, index, statements.savepoint);
    }
    add_calls(pipeline, call, index, session);
    add_step(pipeline, Stage::end_transaction, index, *ending);
    previous_ending = ending;
  }
  return pipeline;
}

Pipeline TransactionBuilder::build_committed(const PlannedCall& call, SessionInfo session) const {
  const std::span calls(&call, 1);
  Pipeline pipeline = start_pipeline(Pipeline::Ending::commit, calls, session);
  add_begin(pipeline, get_transaction_mode(calls), 0);
  add_role(pipeline, calls, 0, session);
  add_calls(pipeline, calls, 0, session);
  add_commit(pipeline, calls, session, has_replicas_);
  return pipeline;
}

Pipeline TransactionBuilder::build_open(std::span<const PlannedCall> calls, SessionInfo session) const {
  Pipeline pipeline = start_pipeline(Pipeline::Ending::open, calls, session);
  add_begin(pipeline, get_transaction_mode(calls), 0);
  // If the gateway goes silent before the commit, PostgreSQL releases the transaction's locks.
  add_step(pipeline, Stage::begin, 0, get_fixed_statements().set_timeout,
           {"idle_in_transaction_session_timeout", "", statements_.get_max_timeout()});
  add_role(pipeline, calls, 0, session);
  add_calls(pipeline, calls, 0, session);
  return pipeline;
}

Pipeline TransactionBuilder::build_commit(std::span<const PlannedCall> calls, SessionInfo session) const {
  Pipeline pipeline{.ending = Pipeline::Ending::commit};
  add_commit(pipeline, calls, session, has_replicas_);
  return pipeline;
}

TransactionMode TransactionBuilder::get_transaction_mode(std::span<const PlannedCall> calls) {
  const CallPlan& first_plan = *calls.front().plan;
  const catalog::TransactionSettings& settings = first_plan.description.transaction;
  TransactionMode mode{
      .is_read_only = settings.is_read_only || (!first_plan.hook_may_write && are_functions_read_only(calls)),
      .is_deferrable = settings.is_deferrable};
  for (const PlannedCall& call : calls) {
    mode.isolation_level = std::max(mode.isolation_level, call.plan->description.transaction.isolation_level);
  }
  return mode;
}

void TransactionBuilder::add_begin(Pipeline& pipeline, TransactionMode mode, std::size_t index) const {
  if (!pipeline.steps.empty() && pipeline.steps.back().stage == Stage::pooler_reset &&
      (mode.isolation_level != catalog::IsolationLevel::unspecified || mode.is_deferrable)) {
    for (const pg::Statement& statement : pg::get_snapshot_release_statements()) {
      add_step(pipeline, Stage::begin, index, statement);
    }
  }
  add_step(pipeline, Stage::begin, index, statements_.get_begin(mode));
}

void TransactionBuilder::add_role(Pipeline& pipeline, std::span<const PlannedCall> calls, std::size_t first_index,
                                  SessionInfo& session) const {
  const FixedStatements& statements = get_fixed_statements();
  const CallPlan& first_plan = *calls.front().plan;
  const std::string_view plan_key = calls.front().get_plan_key();
  const bool may_share_plans = std::ranges::all_of(
      calls, [](const PlannedCall& call) { return !call.has_private_plans && call.plan->may_share_plans(); });
  if (std::exchange(session.plan_key, plan_key) != plan_key || !may_share_plans) {
    add_step(pipeline, Stage::discard_plans, first_index, statements.discard_plans);
  }
  // First, because pgarachne.create_link trusts only the attestation that precedes the transaction's first write.
  if (const auth::Identity& identity = calls.front().get_identity();
      identity.credential != auth::Credential::basic &&
      std::ranges::any_of(calls, [](const PlannedCall& call) { return call.plan->may_create_links; })) {
    add_step(pipeline, Stage::begin, first_index, statements.attest_caller, {identity.role, identity.claims});
  }
  // Before the role changes, because the service login may set what the role may not.
  if (!first_plan.role_settings.empty()) {
    add_step(pipeline, Stage::role_settings, first_index, statements.set_settings, {first_plan.role_settings});
  }
  add_identity(pipeline, calls.front(), first_index, get_transaction_mode(calls).is_read_only);
}

void TransactionBuilder::add_calls(Pipeline& pipeline, std::span<const PlannedCall> calls, std::size_t first_index,
                                   SessionInfo& session) const {
  const FixedStatements& statements = get_fixed_statements();
  for (std::size_t i = 0; i < calls.size(); ++i) add_catalog_check(pipeline, calls[i], first_index + i);

  std::string_view statement_timeout;
  for (std::size_t i = 0; i < calls.size(); ++i) {
    const CallPlan& plan = *calls[i].plan;
    const std::size_t index = first_index + i;
    if (const std::size_t bytes = get_malloc_threshold(plan.latency.get_last_result_bytes());
        bytes > session.malloc_threshold_bytes && session.is_direct) {
      session.malloc_threshold_bytes = bytes;
      add_step(pipeline, Stage::call_settings, index, statements.allocate_block,
               {store_param(pipeline, std::to_string(bytes))});
      pipeline.malloc_threshold_bytes = bytes;
    }
    if (statement_timeout != plan.description.transaction.statement_timeout) {
      statement_timeout = plan.description.transaction.statement_timeout;
      add_step(pipeline, Stage::call_settings, index, statements.set_timeout,
               {"statement_timeout", statement_timeout, statements_.get_max_timeout()});
    }
    if (i > 0) add_request_settings(pipeline, calls[i], index);
    add_call_settings(pipeline, calls[i], index);
    if (i == 0 && plan.hook) {
      add_step(pipeline, Stage::hook, index, *plan.hook);
      if (!get_transaction_mode(calls).is_read_only && are_functions_read_only(calls)) {
        add_step(pipeline, Stage::call_settings, index, statements.set_read_only);
      }
    }
    add_invocation(pipeline, calls[i], index);
    if (const ReadTrace* trace = calls[i].call->read_trace) {
      add_step(pipeline, Stage::read_trace, index, statements.trace_reads, {trace->known_relations});
    }
  }
}

void TransactionBuilder::add_identity(Pipeline& pipeline, const PlannedCall& call, std::size_t index,
                                      bool is_read_only) const {
  const auth::Identity& identity = call.get_identity();
  const bool is_own_login = identity.credential == auth::Credential::basic;
  add_step(pipeline, Stage::identity, index, statements_.get_identity(is_own_login, is_read_only),
           {identity.claims, call.context->request_id, call.context->client_address, call.context->headers,
            get_function_label(call), is_own_login ? std::string_view("none") : identity.role,
            call.plan && !call.has_private_plans ? std::string_view(call.plan->description.role.privileged_roles) : "",
            identity.token_id});
  // Only idempotency keys need `token_id`.
  if (is_read_only) --pipeline.steps.back().param_count;
}

void TransactionBuilder::add_call_settings(Pipeline& pipeline, const PlannedCall& call, std::size_t index) const {
  const std::string_view label = get_function_label(call);
  const bool describes_api = label.empty() || label == "capabilities" || label.starts_with("pgarachne.");
  if (!describes_api && !call.is_anonymous() && call.call->settings.empty()) return;
  json::Writer settings;
  settings.begin_object();
  if (describes_api) settings.key("pgarachne.api_prefix").string(api_prefix_);
  if (describes_api && !public_path_.empty()) settings.key("pgarachne.public_path").string(public_path_);
  if (call.is_anonymous()) settings.key("pgarachne.anonymous").string("on");
  for (const auto& [name, value] : call.call->settings) settings.key(name).string(value);
  add_step(pipeline, Stage::call_settings, index, get_fixed_statements().set_settings,
           {store_param(pipeline, settings.end_object().take())});
}

}  // namespace spindle::call
