#include "call/call_options.hpp"

#include "config/settings.hpp"

namespace spindle::call {

CallOptions make_call_options(const config::Settings& settings) {
  CallOptions options{.call_timeout = settings.call_timeout,
                      .key_retention = settings.idempotency_retention,
                      .max_request_bytes = settings.max_request_bytes,
                      .max_response_bytes = settings.max_response_bytes,
                      .max_file_bytes = settings.file_max_bytes,
                      .is_read_batching_enabled = settings.db_read_batching,
                      .has_replicas = !settings.db_read_hosts.empty(),
                      .api_prefix = settings.api_prefix,
                      .public_path = settings.public_path,
                      .service_login = settings.db_user};
  // An invalid name throws, so that no call can run without its hook.
  if (!settings.db_pre_request.empty()) options.hook = catalog::parse_method_name(settings.db_pre_request).value();
  return options;
}

}  // namespace spindle::call
