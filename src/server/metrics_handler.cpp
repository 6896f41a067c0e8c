#include "server/metrics_handler.hpp"

#include "telemetry/metrics.hpp"

namespace spindle::server {

async::Task<> MetricsHandler::handle(http::Request& request, http::ResponseWriter& response,
                                     const Error* request_error) {
  int status = 200;
  if (request_error != nullptr) {
    status = request_error->get_http_status();
  } else if (request.path != "/metrics") {
    status = 404;
  } else if (request.method != "GET" && request.method != "HEAD") {
    status = 405;
    response.add_header("Allow", "GET, HEAD");
  }
  const std::string body = status == 200 ? metrics::render() : "This port serves GET /metrics only.\n";
  const std::string_view buffer = body;
  response.add_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8");
  co_await response.send(status, {&buffer, 1});
}

}  // namespace spindle::server
