#pragma once

#include "http/message.hpp"

namespace spindle::server {

/// The request handler for METRICS_LISTEN_ADDR.
class MetricsHandler final : public http::Handler {
 public:
  async::Task<> handle(http::Request& request, http::ResponseWriter& response, const Error* request_error) override;
};

}  // namespace spindle::server
