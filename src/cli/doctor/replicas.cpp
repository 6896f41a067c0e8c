#include "cli/doctor/replicas.hpp"

#include <format>
#include <thread>

#include "pg/connector.hpp"
#include "pg/replicas/replica_set.hpp"

namespace spindle::cli::doctor {
namespace {

constexpr Duration server_timeout = 5s;

Result<pg::WalStatus> fetch_wal_status(const pg::Target& target) {
  const Instant deadline = Clock::now() + server_timeout;
  const auto connection = pg::connect_to_served_database(target, deadline);
  if (!connection) return std::unexpected(connection.error());
  const auto rows = pg::execute_query(**connection, std::string(pg::wal_status_sql), deadline);
  if (!rows) return std::unexpected(rows.error());
  if (rows->get_kind() == pg::Rows::Kind::complete) return pg::parse_wal_status(*rows);
  return std::unexpected(pg::make_unavailable_error(rows->get_diagnostic().message));
}

}  // namespace

void check_replicas(const config::Settings& settings, Report& report) {
  if (settings.db_read_hosts.empty()) return;
  const auto add_finding = [&](std::string_view server, std::string_view problem, std::string fix) {
    report.findings.push_back(
        {"read_replica", std::format("No read goes to {}: {}.", server, problem), std::move(fix)});
  };
  const pg::Target primary_target = pg::Target::for_service_login(settings, report.database);
  const auto primary = fetch_wal_status(primary_target);
  if (!primary) {
    return add_finding("DB_READ_HOSTS", "the WAL position of DB_HOST cannot be read", primary.error().debug);
  }
  if (primary->is_standby) return add_finding("DB_READ_HOSTS", "DB_HOST is a standby", "Set DB_HOST to the primary.");

  std::this_thread::sleep_for(pg::max_replica_lag);
  for (const config::ReadHost& host : settings.db_read_hosts) {
    const pg::Target target = pg::make_replica_target(primary_target, host);
    const std::string name = pg::get_replica_name(target);
    const auto replica = fetch_wal_status(target);
    if (!replica) {
      add_finding(name, "its WAL position cannot be read", replica.error().debug);
    } else if (const auto mismatch = pg::find_replica_mismatch(*replica, *primary)) {
      add_finding(name, *mismatch,
                  "Make it a streaming standby of DB_HOST, or remove it from DB_READ_HOSTS. The role that ran "
                  "`pgspindle install` needs pg_read_all_stats.");
    } else if (replica->end_position < primary->commit_position) {
      add_finding(name, std::format("it lags by more than {}", pg::max_replica_lag),
                  "Check pg_stat_replication on the primary, and recovery_min_apply_delay on the standby.");
    }
  }
}

}  // namespace spindle::cli::doctor
