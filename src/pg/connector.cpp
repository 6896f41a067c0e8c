#include "pg/connector.hpp"

#include <libpq-fe.h>
#include <netdb.h>
#include <openssl/crypto.h>
#include <poll.h>

#include <algorithm>
#include <array>
#include <format>
#include <span>

#include "base/text.hpp"
#include "pg/connect_failure.hpp"
#include "pg/schema_digest.hpp"
#include "pg/topology.hpp"

namespace spindle::pg {
namespace {

/// The connection timeout for each of several hosts.
constexpr Duration per_host_timeout = 2s;
/// Without a response in this time, the host's next IP address is tried in parallel. libpq's connect_timeout applies
/// only to blocking connects.
constexpr Duration next_address_delay = 500ms;

/// A detached thread may be connecting while the process exits, when OpenSSL's atexit handler frees its state. Only the
/// first call into OpenSSL can disable that handler, so this runs before `main`.
// NOLINTNEXTLINE(bugprone-throwing-static-initialization): a C function
[[maybe_unused]] const int openssl_init_result = OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr);

pollfd make_pollfd(const pg_conn* handle, short events) {
  return {.fd = PQsocket(handle), .events = events, .revents = 0};
}

bool wait_for_sockets(std::span<pollfd> sockets, Instant deadline) {
  for (Instant now = Clock::now(); now < deadline; now = Clock::now()) {
    const auto wait = std::chrono::ceil<Duration>(deadline - now);
    if (::poll(sockets.data(), sockets.size(), static_cast<int>(wait.count())) > 0) return true;
  }
  return false;
}

/// Returns the IP addresses in the order to try them, or one empty address for a Unix socket directory.
Result<std::vector<std::string>> resolve_addresses(const Target& target) {
  const std::string& host = target.hosts.front();
  if (!target.address.empty() || host.starts_with('/') || host.starts_with('@')) return std::vector{target.address};
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> found(nullptr, freeaddrinfo);
  if (const int error_code = getaddrinfo(host.c_str(), nullptr, &hints, std::out_ptr(found)); error_code != 0) {
    return std::unexpected(classify_connect_failure(
        target, {.text = std::format("cannot resolve the host name: {}", gai_strerror(error_code))}));
  }
  std::vector<std::string> addresses;
  for (const addrinfo* entry = found.get(); entry != nullptr; entry = entry->ai_next) {
    std::array<char, NI_MAXHOST> numeric_host{};
    getnameinfo(entry->ai_addr, entry->ai_addrlen, numeric_host.data(), numeric_host.size(), nullptr, 0,
                NI_NUMERICHOST);
    if (!std::ranges::contains(addresses, numeric_host.data())) addresses.emplace_back(numeric_host.data());
  }
  return addresses;
}

pg_conn* start_connecting(const Target& target) {
  const std::string port = std::to_string(target.ports.front());
  std::vector<const char*> names;
  std::vector<const char*> values;
  // libpq takes an empty value as "not given", except in a connection string, which only the first `dbname` may be.
  for (const auto& [name, value] : std::initializer_list<std::pair<const char*, const char*>>{
           // Prevents PGHOSTADDR from overriding a Unix socket directory.
           {"dbname", "hostaddr=''"},
           {"host", target.hosts.front().c_str()},
           {"hostaddr", target.address.c_str()},
           {"port", port.c_str()},
           {"dbname", target.database.c_str()},
           {"user", target.user.c_str()},
           {"password", target.password ? target.password->c_str() : target.service_password.c_str()},
           {"sslmode", target.sslmode.c_str()},
           {"sslrootcert", target.sslrootcert.c_str()},
           {"sslcert", target.sslcert.c_str()},
           {"sslkey", target.sslkey.c_str()},
           {"gssencmode", "disable"},
           {"client_encoding", "UTF8"},
           {"fallback_application_name", "pgspindle"},
           {"keepalives_idle", "15"},
           {"keepalives_interval", "5"},
           {"keepalives_count", "3"}}) {
    names.push_back(name);
    values.push_back(value);
  }
  // A repeated keyword overrides the earlier value.
  for (const auto& [name, value] : target.libpq_parameters) {
    names.push_back(name.c_str());
    values.push_back(value.c_str());
  }
  names.push_back(nullptr);
  values.push_back(nullptr);
  return PQconnectStartParams(names.data(), values.data(), 1);
}

/// A connection attempt to one IP address.
struct ConnectionAttempt {
  ConnectionAttempt(const Target& target, std::string address) {
    connection->target = target;
    connection->target.address = std::move(address);
    connection->handle.reset(start_connecting(connection->target));
    // Only the verbose message has a failed login's SQLSTATE, which does not depend on the server's language.
    PQsetErrorVerbosity(get_handle(), PQERRORS_VERBOSE);
    PQsetNoticeReceiver(get_handle(), [](void*, const pg_result*) {}, nullptr);
    if (PQstatus(get_handle()) == CONNECTION_BAD) polling_status = PGRES_POLLING_FAILED;
  }

  [[nodiscard]] pg_conn* get_handle() const { return connection->handle.get(); }
  [[nodiscard]] bool is_finished() const {
    return polling_status == PGRES_POLLING_OK || polling_status == PGRES_POLLING_FAILED;
  }

  Result<std::unique_ptr<NativeConnection>> take_result() {
    const Target& target = connection->target;
    const bool asked_for_password = PQconnectionUsedPassword(get_handle()) != 0;
    if (polling_status == PGRES_POLLING_FAILED) {
      const ConnectFailure failure{.text = PQerrorMessage(get_handle()),
                                   .asked_for_password = asked_for_password,
                                   .is_password_missing = PQconnectionNeedsPassword(get_handle()) != 0};
      return std::unexpected(classify_connect_failure(target, failure));
    }
    if (target.password && !asked_for_password) return std::unexpected(make_password_not_checked_error(target));
    PQsetErrorVerbosity(get_handle(), PQERRORS_TERSE);
    return std::move(connection);
  }

  std::unique_ptr<NativeConnection> connection = std::make_unique<NativeConnection>();
  PostgresPollingStatusType polling_status = PGRES_POLLING_WRITING;
};

/// Advances the attempts whose sockets are ready. Returns false if none is ready by `deadline`.
bool poll_attempts(std::span<ConnectionAttempt> attempts, Instant deadline) {
  std::vector<pollfd> sockets;
  for (const ConnectionAttempt& attempt : attempts) {
    if (attempt.is_finished()) return true;
    sockets.push_back(
        make_pollfd(attempt.get_handle(), attempt.polling_status == PGRES_POLLING_WRITING ? POLLOUT : POLLIN));
  }
  if (sockets.empty() || !wait_for_sockets(sockets, deadline)) return false;
  for (std::size_t i = 0; i < attempts.size(); ++i) {
    if (sockets[i].revents != 0) attempts[i].polling_status = PQconnectPoll(attempts[i].get_handle());
  }
  return true;
}

/// An unresponsive attempt continues while later addresses are tried, since it may be the only one with a server.
Result<std::unique_ptr<NativeConnection>> connect_to_host(const Target& target, Instant deadline) {
  const auto addresses = resolve_addresses(target);
  if (!addresses) return std::unexpected(addresses.error());
  std::vector<ConnectionAttempt> attempts;
  std::string error_messages;
  for (std::size_t started_count = 0; started_count < addresses->size() || !attempts.empty();) {
    const bool has_more = started_count < addresses->size();
    if (!poll_attempts(attempts, has_more ? std::min(deadline, Clock::now() + next_address_delay) : deadline)) {
      if (Clock::now() >= deadline)
        return std::unexpected(classify_connect_failure(target, {.text = "connection timed out\n" + error_messages}));
      attempts.emplace_back(target, addresses->at(started_count++));
    }
    const auto finished = std::ranges::find_if(attempts, &ConnectionAttempt::is_finished);
    if (finished == attempts.end()) continue;
    auto connection = finished->take_result();
    // As in libpq, an error from the server ends the search.
    if (connection || connection.error().code != ErrorCode::unavailable || !connection.error().sqlstate.empty())
      return connection;
    error_messages += PQerrorMessage(finished->get_handle());
    attempts.erase(finished);
  }
  return std::unexpected(classify_connect_failure(target, {.text = error_messages}));
}

bool is_missing_object(const Diagnostic& diagnostic) {
  return diagnostic.sqlstate.starts_with("42") || diagnostic.sqlstate == "3F000";
}

/// Distinguishes another build's schema, which has a version even if it has no digest, from no schema.
Error diagnose_schema_mismatch(NativeConnection& connection, Instant deadline) {
  const auto version = execute_query(connection, "SELECT pgarachne.schema_version()", deadline);
  if (!version) return version.error();
  if (version->get_kind() == Rows::Kind::complete) {
    return make_schema_mismatch_error(connection.target.database,
                                      text::to_integer(version->get_value(0, 0)).value_or(0));
  }
  const Diagnostic diagnostic = version->get_diagnostic();
  return is_missing_object(diagnostic) ? make_not_served_error(connection.target, diagnostic.message)
                                       : make_unavailable_error(diagnostic.message);
}

}  // namespace

void NativeConnection::ConnectionDeleter::operator()(pg_conn* connection) const { PQfinish(connection); }

bool is_standby(const NativeConnection& connection) {
  const char* const value = PQparameterStatus(connection.handle.get(), "in_hot_standby");
  return value != nullptr && std::string_view(value) == "on";
}

Error make_unavailable_error(std::string cause) {
  return {.code = ErrorCode::unavailable,
          .message = "The database is unavailable",
          .retry_after_seconds = 1,
          .debug = std::move(cause)};
}

Result<std::unique_ptr<NativeConnection>> connect_to_server(const Target& target, Instant deadline) {
  return target.hosts.size() == 1 ? connect_to_host(target, deadline)
                                  : connect_to_any_host(Topology::get_instance(target), target, deadline);
}

Result<std::unique_ptr<NativeConnection>> connect_to_any_host(const std::shared_ptr<Topology>& topology,
                                                              const Target& target, Instant deadline) {
  Result<std::unique_ptr<NativeConnection>> fallback = std::unexpected(make_unavailable_error("DB_HOST is empty"));
  std::vector<std::size_t> unreachable_hosts;
  for (const std::size_t host_index : topology->get_connection_order()) {
    auto connection = connect_to_host(topology->make_host_target(host_index, target),
                                      std::min(deadline, Clock::now() + per_host_timeout));
    if (!connection) {
      if (connection.error().code != ErrorCode::unavailable) return connection;
      if (connection.error().sqlstate.empty()) unreachable_hosts.push_back(host_index);
    } else {
      (*connection)->topology = topology;
      (*connection)->host_index = host_index;
      (*connection)->is_standby_fallback = is_standby(**connection);
      if (!(*connection)->is_standby_fallback) {
        topology->record_primary(host_index, unreachable_hosts);
        return connection;
      }
    }
    if (!fallback) fallback = std::move(connection);
  }
  return fallback;
}

Result<Rows> execute_query(NativeConnection& connection, const std::string& sql, Instant deadline) {
  pg_conn* const handle = connection.handle.get();
  PQsendQuery(handle, sql.c_str());
  Rows last_result;
  while (true) {
    while (PQisBusy(handle) != 0) {
      std::array socket{make_pollfd(handle, POLLIN)};
      if (!wait_for_sockets(socket, deadline))
        return std::unexpected(make_unavailable_error("Timed out waiting for a response from PostgreSQL"));
      if (PQconsumeInput(handle) == 0) break;
    }
    if (PQstatus(handle) != CONNECTION_OK) return std::unexpected(make_unavailable_error(PQerrorMessage(handle)));
    pg_result* const result = PQgetResult(handle);
    if (result == nullptr) return last_result;
    last_result = Rows(result);
  }
}

Result<std::unique_ptr<NativeConnection>> connect_to_served_database(const Target& target, Instant deadline) {
  auto connection = connect_to_server(target, deadline);
  if (!connection) return connection;
  auto rows = execute_query(**connection, "SELECT pg_catalog.pg_backend_pid(), pgarachne.schema_digest()", deadline);
  if (!rows) return std::unexpected(std::move(rows.error()));
  if (rows->get_kind() != Rows::Kind::complete && !is_missing_object(rows->get_diagnostic())) {
    return std::unexpected(make_unavailable_error(rows->get_diagnostic().message));
  }
  if (rows->get_kind() != Rows::Kind::complete || rows->get_value(0, 1) != get_schema_digest()) {
    return std::unexpected(diagnose_schema_mismatch(**connection, deadline));
  }
  NativeConnection& native = **connection;
  native.backend_pid = text::to_integer(rows->get_value(0, 0)).value_or(0);
  // A pooler reports a synthetic process id to its clients.
  native.is_direct = target.pooler_mode == PoolerMode::automatic
                         ? native.backend_pid == PQbackendPID(native.handle.get())
                         : target.pooler_mode == PoolerMode::session;
  return connection;
}

}  // namespace spindle::pg
