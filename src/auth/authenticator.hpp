#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "async/task.hpp"
#include "auth/identity.hpp"
#include "base/result.hpp"

namespace spindle::pg {
class Pool;
}

namespace spindle::auth {

struct AuthOptions;
class LinkVerifier;
class PasskeyService;
class SessionStore;
class SignInVerifier;

/// The parts of a request that authentication reads.
struct Attempt {
  std::string_view database;
  /// The Authorization header.
  std::optional<std::string_view> authorization;
  std::string_view client_address;
  /// The value of the session cookie. Never set together with `authorization`.
  std::optional<std::string_view> session_cookie;
};

struct IssuedToken {
  std::string jwt;
  std::chrono::seconds lifetime{};
};

/// Verifies the credentials of a request, subject to the login rate limits. Thread-safe.
class Authenticator {
 public:
  Authenticator(AuthOptions options, pg::Pool& pool);
  Authenticator(const Authenticator&) = delete;
  Authenticator& operator=(const Authenticator&) = delete;
  ~Authenticator();

  async::Task<Result<IdentityPtr>> authenticate(Attempt attempt);

  /// Verifies the credentials of an open stream again. The login rate limits do not apply.
  async::Task<Result<IdentityPtr>> recheck(Attempt attempt);

  /// Implements /token: returns a signed JWT for Basic credentials.
  async::Task<Result<IssuedToken>> issue_token(Attempt attempt);

  SignInVerifier& get_sign_in_verifier();
  SessionStore& get_session_store();
  PasskeyService& get_passkey_service();
  LinkVerifier& get_link_verifier();

  /// Refreshes the identity provider's keys until the event loop stops. Spawn it once.
  async::Task<> maintain();

 private:
  class Impl;

  std::unique_ptr<Impl> impl_;
};

}  // namespace spindle::auth
