#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "base/result.hpp"
#include "config/load.hpp"

namespace spindle::cli {

/// The running gateway: its log, worker threads and listening sockets. Call `signals::block_signals` first.
class Service {
 public:
  /// In development mode, the Host header is checked, and a metrics port that is in use is not an error.
  enum class Mode : std::uint8_t { production, development };

  /// Returns once the gateway is listening, whether or not PostgreSQL is reachable.
  static Result<std::unique_ptr<Service>> start(const config::LoadedSettings& loaded, Mode mode);

  Service();
  Service(const Service&) = delete;
  Service& operator=(const Service&) = delete;
  /// Waits for running requests until SHUTDOWN_TIMEOUT or another stop signal.
  ~Service();

  [[nodiscard]] std::uint16_t get_port() const;

  /// Reopens the log file and reloads the TLS certificate.
  void reload();

 private:
  struct Components;

  std::unique_ptr<Components> components_;
};

/// Runs a production Service until a stop signal. `on_listening` may be empty.
Status serve_until_stopped(const config::LoadedSettings& loaded,
                           const std::function<void(const Service&)>& on_listening);

}  // namespace spindle::cli
