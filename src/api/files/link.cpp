#include "api/files/link.hpp"

#include "api/files/file.hpp"
#include "api/jsonrpc/envelope.hpp"
#include "auth/link_verifier.hpp"
#include "call/executor.hpp"
#include "telemetry/metric_definitions.hpp"

namespace spindle::api {
namespace {

std::string_view get_link_error_label(const Error& error) {
  if (error.code == ErrorCode::login_rate_limited) return "rate_limited";
  return error.code == ErrorCode::not_found ? "unknown" : "error";
}

async::Task<Status> call_link(Exchange& exchange, const auth::Link& link) {
  const call::RequestContext context = exchange.make_context(link.creator);
  const call::Call call{.method = link.method, .params = link.params, .must_be_read_only = true};
  // As CSV, a file function would show columns that its link does not.
  const bool is_csv = !link.is_file && exchange.request.get_query_parameter("format") == "csv";
  if (link.is_file || is_csv) co_return co_await file::call_and_send(exchange, context, call, {.is_csv = is_csv});

  const call::Outcome outcome = co_await exchange.services.executor.execute(context, call);
  if (!outcome.result) co_return std::unexpected(outcome.result.error());
  const auto buffers = jsonrpc::make_response_buffers(jsonrpc::ResponseKind::result, outcome.result->json(), "null");
  co_await exchange.send_json(200, buffers);
  co_return Status{};
}

}  // namespace

async::Task<> serve_link(Exchange& exchange) {
  exchange.response.add_header("Referrer-Policy", "no-referrer");
  exchange.response.add_header("X-Robots-Tag", "noindex");
  auth::LinkVerifier& verifier = exchange.services.authenticator.get_link_verifier();
  const auto link =
      co_await verifier.verify(exchange.database, file::get_route_argument(exchange), exchange.client.address);
  if (!link) {
    metrics::link_requests.add({get_link_error_label(link.error())});
    // Only the access log gets the cause, even with SQL_ERROR_DETAIL.
    Error public_error = link.error();
    public_error.debug.clear();
    co_await exchange.send_error(std::move(public_error));
    exchange.record.error = std::make_unique<Error>(link.error());
    co_return;
  }
  const Status status = co_await call_link(exchange, *link);
  metrics::link_requests.add({status ? "success" : "error"});
  if (!status && exchange.response.get_status() == 0) co_await exchange.send_error(status.error());
}

}  // namespace spindle::api
