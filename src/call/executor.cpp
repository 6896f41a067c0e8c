#include "call/executor.hpp"

#include "call/observation/observer.hpp"
#include "call/replica_router.hpp"
#include "call/request_executor.hpp"
#include "config/settings.hpp"

namespace spindle::call {

struct Executor::Components {
  Components(const config::Settings& settings, pg::Pool& pool, async::Quota& batch_result_memory)
      : options(make_call_options(settings)),
        observer(settings),
        dispatcher(options, pool),
        plan_cache(options, pool, dispatcher),
        key_expiry(pool, settings.idempotency_retention),
        rate_limiter(pool),
        replica_router(options.has_replicas ? std::make_unique<ReplicaRouter>(settings, pool, dispatcher) : nullptr),
        services{options, plan_cache, dispatcher, key_expiry, rate_limiter, batch_result_memory, replica_router.get()} {
  }

  const CallOptions options;
  Observer observer;
  Dispatcher dispatcher;
  PlanCache plan_cache;
  KeyExpiry key_expiry;
  RateLimiter rate_limiter;
  const std::unique_ptr<ReplicaRouter> replica_router;
  const CallServices services;
};

Executor::Executor(const config::Settings& settings, pg::Pool& pool, async::Quota& batch_result_memory)
    : components_(std::make_unique<Components>(settings, pool, batch_result_memory)) {}

Executor::~Executor() = default;

async::Task<Outcome> Executor::execute(const RequestContext& context, const Call& call) {
  CallRecord record = get_observer().make_record(context);
  PlannedCall planned_call{.context = &context, .call = &call, .record = &record};
  Outcome outcome;
  RequestExecutor request(components_->services);
  co_await request.run_transaction({&planned_call, 1}, {&outcome, 1}, call.files != nullptr);
  get_observer().observe_call(planned_call, outcome, true);
  co_return outcome;
}

async::Task<std::vector<Outcome>> Executor::execute_each(const RequestContext& context, std::span<const Call> calls) {
  return execute_batch(context, calls, false);
}

async::Task<std::vector<Outcome>> Executor::execute_atomically(const RequestContext& context,
                                                               std::span<const Call> calls) {
  return execute_batch(context, calls, true);
}

async::Task<std::vector<Outcome>> Executor::execute_batch(const RequestContext& context, std::span<const Call> calls,
                                                          bool is_atomic) {
  std::vector<Outcome> outcomes(calls.size());
  if (calls.empty()) co_return outcomes;
  std::vector<PlannedCall> planned_calls;
  planned_calls.reserve(calls.size());
  std::vector<CallRecord> records;
  records.reserve(calls.size());
  for (const Call& call : calls) {
    CallRecord& record = records.emplace_back(get_observer().make_record(context));
    planned_calls.push_back({.context = &context, .call = &call, .record = &record});
  }
  RequestExecutor request(components_->services);
  co_await (is_atomic ? request.run_transaction(planned_calls, outcomes, true)
                      : request.run_separately(planned_calls, outcomes));
  for (std::size_t index = 0; index < calls.size(); ++index)
    get_observer().observe_call(planned_calls[index], outcomes[index], false);
  co_return outcomes;
}

async::Task<Result<std::vector<catalog::FunctionInfo>>> Executor::authorize(const RequestContext& context,
                                                                            std::string method) {
  const Call call{.method = std::move(method)};
  CallRecord record = get_observer().make_record(context);
  PlannedCall planned_call{.context = &context, .call = &call, .is_authorization_only = true, .record = &record};
  RequestExecutor request(components_->services);
  if (Status status = co_await request.authorize(planned_call); !status) {
    const Outcome outcome{std::unexpected(status.error())};
    get_observer().observe_call(planned_call, outcome, true);
    co_return std::unexpected(std::move(status.error()));
  }
  std::vector<catalog::FunctionInfo> functions = {*planned_call.plan->description.function};
  for (const PlanPtr& overload : planned_call.plan->other_overloads)
    functions.push_back(*overload->description.function);
  co_return functions;
}

async::Task<Result<Value>> Executor::evaluate(const RequestContext& context, std::string expression,
                                              std::string params) {
  const Call call{.params = params};
  const pg::Statement statement = make_evaluation_statement(expression, components_->options);
  CallRecord record = get_observer().make_record(context);
  PlannedCall planned_call{.context = &context, .call = &call, .evaluation = &statement, .record = &record};
  Outcome outcome;
  RequestExecutor request(components_->services);
  co_await request.run_transaction({&planned_call, 1}, {&outcome, 1}, false);
  get_observer().observe_call(planned_call, outcome, true);
  co_return std::move(outcome.result);
}

Observer& Executor::get_observer() { return components_->observer; }

async::Task<> Executor::maintain() {
  if (components_->replica_router) components_->replica_router->start();
  return components_->key_expiry.run();
}

}  // namespace spindle::call
