#include "auth/link_verifier.hpp"

#include <array>
#include <optional>

#include "auth/claims.hpp"
#include "auth/errors.hpp"
#include "base/crypto.hpp"
#include "base/text.hpp"
#include "pg/pool/pool.hpp"

namespace spindle::auth {
namespace {

constexpr std::size_t link_token_bytes = 32;

/// The same message for every `cause`, so that it does not reveal which databases exist.
std::unexpected<Error> reject_link(std::string cause = {}) {
  return std::unexpected(Error{
      .code = ErrorCode::not_found, .message = "The link is unknown, revoked or expired", .debug = std::move(cause)});
}

bool is_unknown_link(const Result<Link>& link) { return !link && link.error().code == ErrorCode::not_found; }

}  // namespace

async::Task<Result<Link>> LinkVerifier::verify(std::string_view database, std::string_view token,
                                               std::string_view client_address) {
  const auto token_bytes = crypto::decode_base64url(token);
  if (!token_bytes || token_bytes->size() != link_token_bytes) co_return reject_link();
  const std::string token_hash = crypto::encode_hex(crypto::sha256(token));
  const std::string key = text::concat({token_hash, database});
  std::optional<LoginRateLimiter::Reservation> reservation;
  if (!was_verified(key)) {
    auto reserved = co_await rate_limiter_.reserve_attempt({.address = client_address});
    if (!reserved) co_return std::unexpected(std::move(reserved.error()));
    reservation.emplace(std::move(*reserved));
  }
  auto link = co_await query_link(database, token_hash);
  if (reservation && !is_unknown_link(link)) reservation->refund_attempt();
  record_result(key, link);
  co_return link;
}

async::Task<Result<Link>> LinkVerifier::query_link(std::string_view database, std::string_view token_hash) {
  const std::array<std::string_view, 1> params{token_hash};
  Identity creator{
      .credential = Credential::api_token, .database = std::string(database), .login = pool_->service(database)};
  const auto rows = co_await pool_->query(
      creator.login, "SELECT method, params, role, claims, is_file FROM pgarachne.find_link($1)", params);
  if (!rows) {
    if (auto outage = to_outage_error(rows.error())) co_return std::unexpected(std::move(*outage));
    co_return reject_link(rows.error().debug);
  }
  if (rows->get_row_count() == 0) co_return reject_link();
  creator.role = rows->get_value(0, 2);
  co_return Link{.creator = make_identity(std::move(creator), json::View::from_trusted(rows->get_value(0, 3))),
                 .method = std::string(rows->get_value(0, 0)),
                 .params = std::string(rows->get_value(0, 1)),
                 .is_file = rows->get_value(0, 4) == "t"};
}

bool LinkVerifier::was_verified(std::string_view key) {
  const std::scoped_lock lock(mutex_);
  return verified_tokens_.find(key) != nullptr;
}

void LinkVerifier::record_result(const std::string& key, const Result<Link>& link) {
  const std::scoped_lock lock(mutex_);
  if (link) verified_tokens_.put(key, true);
  if (is_unknown_link(link)) verified_tokens_.erase(key);
}

}  // namespace spindle::auth
