#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "base/time.hpp"

namespace spindle::pg {
struct UserPool;
}

namespace spindle::auth {

enum class Credential : std::uint8_t { jwt, api_token, basic, anonymous, session };

/// An authenticated caller. Immutable, so it is shared between requests and threads.
struct Identity {
  Credential credential = Credential::anonymous;
  std::string database;
  /// For Basic, the connection's session_user. For other credentials, the target of SET ROLE.
  std::string role;
  /// A JSON object, for `request.jwt.claims`.
  std::string claims;
  /// The id of an API token that has no `sub` claim, and so is a caller of its own; otherwise empty. SQL reads it from
  /// the setting `pgarachne.token_id`.
  std::string token_id;
  /// Equal for all tokens of one subject, so that extra tokens do not increase its share of the pool.
  std::size_t subject_hash = 0;
  /// The connection pool for this caller: the user's own for Basic, otherwise the service login's.
  std::shared_ptr<pg::UserPool> login;
  std::optional<WallTime> expires;
  /// An identity provider issued the claims, so `sub` is not the name of a role or of a DB_LOGIN_FUNCTION user.
  bool is_from_provider = false;
  /// For a JWT or a session that a gateway issued at a sign-in. It may be rounded down to a second.
  std::optional<WallTime> signed_in_at;
};

using IdentityPtr = std::shared_ptr<const Identity>;

}  // namespace spindle::auth
