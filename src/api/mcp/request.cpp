#include "api/mcp/request.hpp"

#include "api/mcp/input_request_handler.hpp"
#include "api/mcp/responder.hpp"
#include "call/executor.hpp"
#include "telemetry/metric_definitions.hpp"

namespace spindle::api::mcp {
namespace {

void record_call(std::string_view kind, std::string_view method, const FunctionResult& output) {
  const bool is_input_required = output.override_reply && output.override_reply->kind == Reply::Kind::input_required;
  const std::string_view failure_label = is_input_required ? "input_required" : "error";
  metrics::mcp_calls.add({kind, method, output.result ? "success" : failure_label});
}

}  // namespace

ErrorFormatter Request::get_error_formatter() const {
  return {exchange.request_id, exchange.services.settings.mcp_sql_error_detail};
}

Reply Request::make_error_reply(const Error& error) const { return get_error_formatter().format_error(error); }

async::Task<Result<CatalogPtr>> Request::get_catalog(ListingCache::Purpose purpose) const {
  return exchange.services.listing_cache.get_listing<Catalog>(
      context, {.key = "mcp", .purpose = purpose, .expression = std::string(Catalog::query)},
      Catalog::from_query_result);
}

async::Task<Result<CatalogPtr>> Request::get_catalog_for_listing() const {
  return get_catalog(message.params["cursor"].is(json::Kind::string) ? ListingCache::Purpose::display
                                                                     : ListingCache::Purpose::revalidate);
}

async::Task<Result<CatalogPtr>> Request::find_in_catalog(std::function<bool(const Catalog&)> search) const {
  auto cached = co_await get_catalog(ListingCache::Purpose::resolve);
  if (!cached || search(**cached)) co_return cached;
  auto revalidated = co_await get_catalog(ListingCache::Purpose::revalidate);
  if (revalidated) search(**revalidated);
  co_return revalidated;
}

async::Task<FunctionResult> Request::run_function(std::string_view kind, const Function& function,
                                                  std::string_view params) const {
  call::Call call{.method = function.method, .params = params};
  if (responder != nullptr && (message.progress_token || message.log_threshold)) {
    call.on_notice = [this](const pg::Diagnostic& notice) { responder->forward_notice(notice); };
  }
  InputRequestHandler input_requests(
      message, *context.identity,
      {exchange.services.mcp_state_cipher, exchange.services.settings.idempotency_retention}, WallClock::now());
  if (auto error_reply = input_requests.prepare_call(call))
    co_return FunctionResult{std::unexpected(Error{}), std::move(error_reply)};

  call::Outcome outcome = co_await exchange.services.executor.execute(context, call);
  FunctionResult output{std::move(outcome.result)};
  if (!output.result) output.override_reply = input_requests.make_reply_for_error(output.result.error());
  record_call(kind, outcome.method_label, output);
  co_return output;
}

async::Task<Result<call::Value>> Request::evaluate(std::string expression, std::string params) const {
  return exchange.services.executor.evaluate(context, std::move(expression), std::move(params));
}

}  // namespace spindle::api::mcp
