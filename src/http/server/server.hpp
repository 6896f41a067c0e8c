#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "async/event_loop.hpp"
#include "base/result.hpp"
#include "http/message.hpp"

namespace spindle::http {

struct ServerOptions {
  /// Empty binds all IPv4 and IPv6 interfaces.
  std::string host;
  /// 0 selects a free port.
  std::uint16_t port = 0;
  std::string tls_cert_file;
  std::string tls_key_file;
  std::size_t max_request_bytes = 0;
};

/// An HTTP server that distributes its connections over event loops. Thread-safe.
class Server {
 public:
  /// Binds immediately, and accepts once the loops run. An error's message is one line that includes the cause. Its
  /// code is ErrorCode::unavailable if binding fails, and ErrorCode::invalid_request for an unusable TLS file.
  static Result<std::unique_ptr<Server>> listen(const ServerOptions& options, Handler& handler,
                                                std::vector<async::EventLoop*> loops);

  Server() = default;
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;
  virtual ~Server() = default;

  [[nodiscard]] virtual std::uint16_t get_port() const = 0;
  [[nodiscard]] virtual std::size_t get_connection_count() const = 0;

  /// Reloads the certificate and key. On failure the previous ones remain in use.
  virtual Status reload_tls() = 0;

  /// Stops accepting, and closes each connection once its requests complete. Connections that are still open when the
  /// loops stop are closed.
  virtual void drain() = 0;
};

}  // namespace spindle::http
