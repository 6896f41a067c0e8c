#include "cli/service.hpp"

#include <sys/resource.h>

#include <algorithm>
#include <cstdlib>
#include <format>
#include <future>
#include <thread>

#include "async/event_loop.hpp"
#include "base/printable.hpp"
#include "base/text.hpp"
#include "base/version.hpp"
#include "cli/command.hpp"
#include "cli/dev/host_guard.hpp"
#include "cli/signals.hpp"
#include "cli/static_files_check.hpp"
#include "config/values.hpp"
#include "http/server/server.hpp"
#include "pg/readiness_probe.hpp"
#include "server/gateway.hpp"
#include "server/metrics_handler.hpp"
#include "server/router.hpp"
#include "telemetry/log.hpp"
#include "telemetry/log_output.hpp"

namespace spindle::cli {
namespace {

/// The time allowed for cancelling the calls that are still running after SHUTDOWN_TIMEOUT.
constexpr Duration worker_stop_timeout = 10s;
constexpr std::size_t max_metrics_request_bytes = 1024;

/// Each connection uses a file descriptor, and the default soft limit is usually 1024.
void raise_descriptor_limit() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

async::Task<> log_if_database_unreachable(pg::ReadinessProbe& probe) {
  const Status reachable = co_await probe.check_server();
  if (reachable || async::EventLoop::current().get_stop_token().is_requested()) co_return;
  log::error("Cannot connect to PostgreSQL", {{"cause", text::collapse_whitespace(reachable.error().debug)}});
}

}  // namespace

/// Members are in construction order: each depends on the earlier ones until it is destroyed.
struct Service::Components {
  Status start_listeners(Mode mode);
  void start_workers();
  void drain_requests() const;
  void stop_workers();

  std::unique_ptr<log::Output> log_output;
  std::vector<std::unique_ptr<async::EventLoop>> loops;
  std::unique_ptr<server::Gateway> gateway;
  std::unique_ptr<http::Handler> router;
  server::MetricsHandler metrics_handler;
  std::unique_ptr<http::Server> server;
  std::unique_ptr<http::Server> metrics_server;
  std::vector<std::future<void>> workers;
};

Status Service::Components::start_listeners(Mode mode) {
  const config::Settings& settings = gateway->get_services().settings;
  std::vector<async::EventLoop*> all_loops;
  all_loops.reserve(loops.size());
  for (const auto& loop : loops) all_loops.push_back(loop.get());
  auto listening = http::Server::listen({.host = settings.http_host,
                                         .port = settings.http_port,
                                         .tls_cert_file = settings.tls_cert_file,
                                         .tls_key_file = settings.tls_key_file,
                                         .max_request_bytes = settings.max_request_bytes},
                                        *router, all_loops);
  if (!listening) {
    const std::string& cause = listening.error().message;
    if (listening.error().code != ErrorCode::unavailable) return std::unexpected(listening.error());
    return std::unexpected(make_error(
        std::format("{}; choose another {}", cause, mode == Mode::development ? "--port" : "HTTP_PORT or HTTP_HOST")));
  }
  server = std::move(*listening);

  const auto address = config::parse_listen_address(settings.metrics_listen_addr);
  if (!settings.metrics_enabled || !address) return Status{};
  listening = http::Server::listen(
      {.host = address->host, .port = address->port, .max_request_bytes = max_metrics_request_bytes}, metrics_handler,
      {all_loops.back()});
  if (listening) {
    metrics_server = std::move(*listening);
  } else if (mode == Mode::development) {
    log::warn("Running without metrics; set METRICS_LISTEN_ADDR to a free address",
              {{"cause", listening.error().message}});
  } else {
    return std::unexpected(make_error(std::format(
        "{}; choose another METRICS_LISTEN_ADDR, or set METRICS_ENABLED=false", listening.error().message)));
  }
  return Status{};
}

void Service::Components::start_workers() {
  loops.front()->post([this] {
    gateway->start();
    async::spawn(log_if_database_unreachable(gateway->get_services().readiness_probe));
  });
  for (const auto& loop : loops) {
    // With noexcept, an uncaught exception terminates the process instead of silently stopping one worker.
    workers.push_back(std::async(std::launch::async, [&loop]() noexcept { loop->run(); }));
  }
}

void Service::Components::drain_requests() const {
  gateway->drain();
  server->drain();
  const Instant deadline = Clock::now() + gateway->get_services().settings.shutdown_timeout;
  while (server->get_connection_count() > 0) {
    if (Clock::now() >= deadline || signals::is_stop_pending()) {
      log::warn("Closing connections with running requests",
                {{"shutdown_timeout", std::format("{}ms", gateway->get_services().settings.shutdown_timeout / 1ms)},
                 {"connections", std::to_string(server->get_connection_count())}});
      return;
    }
    std::this_thread::sleep_for(2ms);
  }
}

void Service::Components::stop_workers() {
  for (const auto& loop : loops) loop->stop();
  const Instant deadline = Clock::now() + worker_stop_timeout;
  for (const auto& worker : workers) {
    if (worker.wait_until(deadline) == std::future_status::ready) continue;
    // The worker may be blocked on an unresponsive server. The objects that it uses cannot be destroyed.
    log::warn(std::format("Timed out after {}s waiting for PostgreSQL; exiting", worker_stop_timeout / 1s));
    std::this_thread::sleep_for(100ms);
    std::_Exit(EXIT_SUCCESS);
  }
}

Result<std::unique_ptr<Service>> Service::start(const config::LoadedSettings& loaded, Mode mode) {
  const config::Settings& settings = loaded.settings;
  if (Status status = validate_static_files_path(loaded); !status) return std::unexpected(status.error());
  auto log_output = log::Output::open(settings.log_level, settings.log_output);
  if (!log_output) return std::unexpected(log_output.error());
  for (const std::string& warning : loaded.warnings) log::warn(warning);
  raise_descriptor_limit();

  auto service = std::make_unique<Service>();
  Components& components = *service->components_;
  components.log_output = std::move(*log_output);
  std::generate_n(std::back_inserter(components.loops), settings.workers,
                  [] { return std::make_unique<async::EventLoop>(); });
  components.gateway = std::make_unique<server::Gateway>(settings);
  components.router = server::make_router(components.gateway->get_services());
  if (mode == Mode::development) components.router = dev::add_host_check(std::move(components.router), settings);
  if (Status status = components.start_listeners(mode); !status) return std::unexpected(status.error());

  log::info("Listening",
            {{"port", std::to_string(service->get_port())},
             {"metrics_port", components.metrics_server ? std::to_string(components.metrics_server->get_port()) : ""},
             {"workers", std::to_string(settings.workers)},
             {"settings_file", loaded.file},
             {"version", get_version()}});
  components.start_workers();
  return service;
}

Service::Service() : components_(std::make_unique<Components>()) {}

Service::~Service() {
  if (components_->workers.empty()) return;
  log::info("Shutting down");
  components_->drain_requests();
  components_->stop_workers();
  log::info("Stopped");
}

std::uint16_t Service::get_port() const { return components_->server->get_port(); }

void Service::reload() {
  if (const Status reopened = components_->log_output->reopen(); !reopened) {
    log::error("Keeping the old log file", {{"cause", reopened.error().message}});
  }
  if (components_->gateway->get_services().settings.tls_cert_file.empty()) return;
  if (const Status reloaded = components_->server->reload_tls(); reloaded) {
    log::info("Reloaded the TLS certificate");
  } else {
    log::error("Keeping the old TLS certificate", {{"cause", reloaded.error().message}});
  }
}

Status serve_until_stopped(const config::LoadedSettings& loaded,
                           const std::function<void(const Service&)>& on_listening) {
  signals::block_signals();
  auto service = Service::start(loaded, Service::Mode::production);
  if (!service) return std::unexpected(service.error());
  if (on_listening) on_listening(**service);
  while (signals::wait_for_event() != signals::Event::stop) (*service)->reload();
  return Status{};
}

}  // namespace spindle::cli
