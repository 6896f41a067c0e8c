#include "call/plan_cache.hpp"

#include "call/retry_policy.hpp"
#include "json/writer.hpp"

namespace spindle::call {
namespace {

/// After this long, a call stops waiting for another's load and starts its own.
constexpr Duration max_load_wait = 1s;

void assign_plan_key(std::string& key, const PlannedCall& call) {
  const auth::Identity& identity = call.get_identity();
  // The login decides which of the role's settings apply.
  key.assign(1, identity.credential == auth::Credential::basic ? 'b' : 's');
  key.append(1, call.evaluation != nullptr ? 'e' : 'f');
  key.append(identity.database).append(1, '\0').append(identity.role).append(1, '\0').append(call.call->method);
}

bool is_recently_verified(const std::shared_ptr<catalog::DatabaseCatalog>& catalog) {
  return catalog && Clock::now() - catalog->get_verified_at() < catalog::max_catalog_age;
}

std::string make_describe_request(const catalog::MethodName& name, const CallOptions& options,
                                  const catalog::CatalogVersionPtr& known_version, bool is_cached, bool is_verified) {
  json::Writer request;
  request.begin_object().key("schema").string(name.schema).key("function").string(name.function);
  if (options.hook)
    request.key("hook_schema").string(options.hook->schema).key("hook_function").string(options.hook->function);
  if (known_version) request.key("known_fingerprint").number(known_version->fingerprint);
  return request.key("is_cached").boolean(is_cached).key("is_verified").boolean(is_verified).end_object().take();
}

}  // namespace

PlanPtr PlanCache::find_plan(const PlannedCall& call) {
  PlanPtr plan;
  {
    const std::scoped_lock lock(mutex_);
    assign_plan_key(key_buffer_, call);
    const PlanPtr* const found = plans_.find(key_buffer_);
    if (found == nullptr || !(*found)->is_current()) return nullptr;
    plan = *found;
  }
  plan->source.catalog->record_use(pool_, call.get_identity().login, call.started_at);
  return plan;
}

async::Task<PlanCache::LoadResult> PlanCache::load_plan(const PlannedCall& call) {
  const std::string& database = call.get_identity().database;
  // At most twice: for the first load in a database, which analyzes its whole catalog, and then for this plan.
  for (int wait_count = 0; wait_count < 2; ++wait_count) {
    const auto catalog = find_catalog(database);
    std::string key = database;
    if (is_recently_verified(catalog)) assign_plan_key(key, call);
    const auto flight = loads_.join(key);
    if (flight.is_leader()) co_return co_await reload_plan(call);
    co_await flight.wait(Clock::now() + max_load_wait);
    if (PlanPtr plan = find_plan(call)) co_return plan;
  }
  co_return co_await reload_plan(call);
}

async::Task<PlanCache::LoadResult> PlanCache::reload_plan(const PlannedCall& call) {
  auto name = call.evaluation != nullptr ? catalog::MethodName{} : catalog::parse_method_name(call.call->method);
  if (!name) co_return std::unexpected(PipelineError{.gateway_error = std::move(name.error())});
  const auth::Identity& identity = call.get_identity();
  auto catalog = find_catalog(identity.database);
  const PlanPtr cached_plan = find_plan(call);
  catalog::CatalogVersionPtr known_version;
  if (cached_plan || catalog)
    known_version = cached_plan ? cached_plan->source.catalog_version : catalog->get_version();
  const bool is_verified =
      known_version && !known_version->schema_error && !cached_plan && is_recently_verified(catalog);
  const std::string request =
      make_describe_request(*name, options_, known_version, cached_plan != nullptr, is_verified);

  const PlannedCall unplanned_call{.context = call.context, .call = call.call, .record = call.record};
  const Instant sent_at = Clock::now();
  PipelineResult result;
  RetryPolicy retry_policy;
  do {
    result = co_await dispatcher_.describe_call(unplanned_call, request);
  } while (result.error && retry_policy.get_action(*result.error) == RetryAction::retry);
  if (result.error) co_return std::unexpected(std::move(*result.error));

  // Only now, because anonymous callers can invent database names.
  if (!catalog) catalog = insert_catalog(identity.database);
  const auto description = json::View::from_trusted(result.values.front().json());
  catalog::CatalogVersionPtr version = known_version;
  if (description["catalog"].is(json::Kind::object)) {
    version = catalog->parse_version(description["catalog"], known_version);
    catalog->record_version(version, sent_at);
  }
  if (version->schema_error) {
    co_return std::unexpected(PipelineError{.gateway_error = version->schema_error, .is_outage = true});
  }
  if (cached_plan && version == known_version) co_return cached_plan;

  PlanPtr plan = make_call_plan(*name, identity.role, catalog::parse_call_description(description),
                                {.catalog = catalog, .catalog_version = version, .loaded_at = sent_at}, options_);
  const auto& function = plan->description.function;
  std::string key;
  assign_plan_key(key, call);
  {
    const std::scoped_lock lock(mutex_);
    if (call.evaluation != nullptr || (function && function->missing_grants.empty())) {
      plans_.put(std::move(key), plan);
    } else {
      plans_.erase(key);
    }
  }
  catalog->record_use(pool_, identity.login, sent_at);
  co_return plan;
}

std::shared_ptr<catalog::DatabaseCatalog> PlanCache::find_catalog(const std::string& database) {
  const std::scoped_lock lock(mutex_);
  const auto* const found = catalogs_.find(database);
  return found == nullptr ? nullptr : *found;
}

std::shared_ptr<catalog::DatabaseCatalog> PlanCache::insert_catalog(const std::string& database) {
  const std::scoped_lock lock(mutex_);
  const auto* const found = catalogs_.find(database);
  return found != nullptr ? *found : catalogs_.put(database, std::make_shared<catalog::DatabaseCatalog>(database));
}

}  // namespace spindle::call
