#include "auth/session/session_store.hpp"

#include <algorithm>
#include <format>
#include <ranges>

#include "auth/claims.hpp"
#include "auth/errors.hpp"
#include "auth/role_status_cache.hpp"
#include "auth/service_query.hpp"
#include "base/text.hpp"
#include "json/writer.hpp"
#include "pg/pool/pool.hpp"

namespace spindle::auth {
namespace {

constexpr std::string_view session_ended_message = "The session has expired or been revoked. Sign in again";

std::unexpected<Error> reject_ended_session() {
  return std::unexpected(make_expired_credential_error(std::string(session_ended_message)));
}

std::string format_interval(Duration duration) { return std::format("{} milliseconds", duration.count()); }

std::string format_id_array(const std::vector<std::string>& ids) {
  std::string array = "{";
  for (const std::string& id : ids) array.append(array.size() > 1 ? "," : "").append(id);
  array += '}';
  return array;
}

/// A token's lifetime claims would be wrong for a session that outlives it.
std::string remove_lifetime_claims(json::View claims) {
  json::Writer out;
  out.begin_object();
  for (const auto& [name, value] : claims.get_members()) {
    if (name != "iat" && name != "exp" && name != "nbf" && name != "jti") out.key(name).raw(value.get_raw());
  }
  return out.end_object().take();
}

}  // namespace

Result<IdentityPtr> SessionStore::prepare_identity(std::string_view database, const Principal& principal) const {
  const auto claims = json::View::from_trusted(principal.claims);
  if (!get_subject_text(claims)) return std::unexpected(make_missing_subject_error());
  SessionData data{.claims = remove_lifetime_claims(claims),
                   .is_from_provider = principal.source == Principal::Source::provider,
                   .created_at = WallClock::now(),
                   .expires_at = WallTime::max()};
  if (const auto exp = claims["exp"].as_double(); exp && !data.is_from_provider) data.expires_at = to_wall_time(*exp);
  if (data.expires_at <= data.created_at) return reject_ended_session();
  return make_session_identity(database, data);
}

IdentityPtr SessionStore::make_session_identity(std::string_view database, const SessionData& data) const {
  const auto claims = json::View::from_trusted(data.claims);
  return make_identity({.credential = Credential::session,
                        .database = std::string(database),
                        .role = claims["db_role"].as_string().value_or(""),
                        .login = pool_->service(database),
                        .expires = std::min<WallTime>(data.expires_at, data.created_at + options_->sessions.max_age),
                        .is_from_provider = data.is_from_provider,
                        .signed_in_at = data.created_at},
                       claims);
}

async::Task<Result<std::string>> SessionStore::create(IdentityPtr identity, RoleBinding role_binding) {
  if (Status initialized = co_await initialize_cursor(identity->database); !initialized)
    co_return std::unexpected(std::move(initialized.error()));
  const Instant start_time = Clock::now();
  std::string cookie = codec_.generate_cookie(identity->database);
  const std::string session_id = SessionCodec::get_session_id(cookie);
  const SessionData data{identity->claims, identity->is_from_provider, WallClock::now(), *identity->expires};
  const std::string subject = get_subject_text(json::View::from_trusted(identity->claims)).value_or("");
  const auto rows = co_await query_as_service(
      *pool_, identity->database,
      "SELECT pgarachne.create_session($1::uuid, $2, $3, $4::oid, $5::boolean, $6, $7::interval, $8::interval)",
      session_id, subject, identity->role, std::to_string(role_binding.role_oid),
      std::format("{}", role_binding.requires_login), codec_.encrypt_data(data, cookie),
      format_interval(options_->sessions.idle_timeout),
      format_interval(std::chrono::ceil<Duration>(data.expires_at - data.created_at)));
  if (!rows) co_return std::unexpected(rows.error());
  cache_.put(session_id, {std::move(identity), role_binding}, start_time);
  co_return cookie;
}

async::Task<Result<IdentityPtr>> SessionStore::verify(std::string_view database, std::string_view cookie) {
  const std::string session_id = SessionCodec::get_session_id(cookie);
  const Instant start_time = Clock::now();
  const async::SingleFlightOptions flight_options{.min_start_time = start_time - SessionCache::ttl};
  auto lookup = cache_.find(database, session_id, start_time);
  for (; lookup; lookup = cache_.find(database, session_id, Clock::now())) {
    if (lookup->should_refresh) async::spawn(refresh_in_background(std::string(database)));
    if (lookup->confirmed_at >= flight_options.min_start_time) break;
    const Status polled = *co_await polls_.run(std::string(database), poll_revocations(database), flight_options);
    if (!polled) co_return std::unexpected(polled.error());
  }
  if (!lookup) {
    if (!codec_.is_authentic(database, cookie))
      co_return std::unexpected(make_unauthenticated_error("The session cookie is not valid. Sign in again"));
    if (cache_.was_rejected(session_id, start_time)) co_return reject_ended_session();
    auto loaded = *co_await loads_.run(session_id, load(database, cookie, session_id), flight_options);
    if (!loaded) co_return std::unexpected(std::move(loaded.error()));
    co_return std::move(loaded->identity);
  }
  auto& [identity, role_binding] = lookup->session;
  if (WallClock::now() >= *identity->expires) co_return reject_ended_session();
  const auto role_status = co_await role_statuses_->get_status(database, identity->role);
  if (!role_status) co_return std::unexpected(role_status.error());
  if (!role_binding.matches(*role_status)) co_return reject_ended_session();
  co_return std::move(identity);
}

async::Task<Result<Session>> SessionStore::load(std::string_view database, std::string_view cookie,
                                                std::string session_id) {
  if (Status initialized = co_await initialize_cursor(database); !initialized)
    co_return std::unexpected(std::move(initialized.error()));
  const Instant start_time = Clock::now();
  const auto rows = co_await query_as_service(
      *pool_, database,
      "SELECT encrypted_state, role, role_id, requires_login FROM pgarachne.read_session($1::uuid, $2::interval)",
      session_id, format_interval(options_->sessions.idle_timeout));
  if (!rows) co_return std::unexpected(rows.error());
  const auto data = rows->get_row_count() == 0 ? std::nullopt : codec_.decrypt_data(rows->get_value(0, 0), cookie);
  IdentityPtr identity = data ? make_session_identity(database, *data) : nullptr;
  if (!identity || identity->role != rows->get_value(0, 1) || WallClock::now() >= *identity->expires ||
      (identity->is_from_provider && !std::ranges::contains(options_->jwt.allowed_roles, identity->role))) {
    cache_.record_rejection(session_id, start_time);
    co_return reject_ended_session();
  }
  Session session{std::move(identity),
                  {.role_oid = text::to_integer(rows->get_value(0, 2)).value_or(0),
                   .requires_login = rows->get_value(0, 3) == "t"}};
  cache_.put(session_id, session, start_time);
  co_return session;
}

async::Task<Status> SessionStore::initialize_cursor(std::string_view database) {
  if (cache_.get_cursor(database)) co_return Status{};
  co_return *co_await polls_.run(std::string(database), poll_revocations(database));
}

async::Task<Status> SessionStore::poll_revocations(std::string_view database) {
  SessionCache::Poll poll{.start_time = Clock::now()};
  const auto rows = co_await query_as_service(
      *pool_, database,
      "SELECT next_cursor, session_ids IS NOT NULL, pg_catalog.translate(session_ids::text, '{-}', '') "
      "FROM pgarachne.poll_session_revocations($1)",
      cache_.get_cursor(database).value_or(""));
  if (!rows) co_return std::unexpected(rows.error());
  poll.next_cursor = rows->get_value(0, 0);
  if (rows->get_value(0, 1) == "t") {
    poll.revoked_ids.emplace();
    for (const auto id : std::views::split(rows->get_value(0, 2), ','))
      poll.revoked_ids->emplace_back(std::string_view(id));
  }
  cache_.apply_poll(database, std::move(poll), Clock::now());
  co_return Status{};
}

async::Task<Status> SessionStore::renew_queued_sessions(std::string_view database) {
  const Instant start_time = Clock::now();
  const std::vector<std::string> session_ids = cache_.take_renewals(database, start_time);
  if (session_ids.empty()) co_return Status{};
  const auto ended = co_await query_as_service(
      *pool_, database,
      "SELECT pg_catalog.replace(id::text, '-', '') FROM pgarachne.renew_sessions($1::uuid[], $2::interval) AS id",
      format_id_array(session_ids), format_interval(options_->sessions.idle_timeout));
  if (!ended) co_return std::unexpected(ended.error());
  for (int row = 0; row < ended->get_row_count(); ++row) cache_.erase(database, std::string(ended->get_value(row, 0)));
  cache_.record_renewals(database, session_ids, start_time);
  co_return Status{};
}

/// The renewal is a query of its own, so that no request waits for its writes.
async::Task<> SessionStore::refresh_in_background(std::string database) {
  if (auto poll = polls_.join(database); poll.is_leader()) poll.set_result(co_await poll_revocations(database));
  if (auto renewal = renewals_.join(database); renewal.is_leader())
    renewal.set_result(co_await renew_queued_sessions(database));
}

async::Task<Status> SessionStore::revoke(std::string_view database, std::string_view cookie) {
  if (!codec_.is_authentic(database, cookie)) co_return Status{};
  const std::string session_id = SessionCodec::get_session_id(cookie);
  const auto rows =
      co_await query_as_service(*pool_, database, "SELECT pgarachne.delete_session($1::uuid)", session_id);
  if (!rows) co_return std::unexpected(rows.error());
  // A concurrent `load` may have read the row before the DELETE.
  cache_.record_rejection(session_id, Clock::now());
  cache_.erase(database, session_id);
  co_return Status{};
}

}  // namespace spindle::auth
