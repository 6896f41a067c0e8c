#pragma once

#include <string>
#include <string_view>

#include "auth/auth_options.hpp"
#include "auth/authenticator.hpp"
#include "auth/passkey/challenge_codec.hpp"
#include "auth/passkey/passkey_store.hpp"
#include "auth/principal.hpp"
#include "json/view.hpp"

namespace spindle::auth {

/// The start of a WebAuthn ceremony.
struct Ceremony {
  std::string challenge_id;
  /// JSON, for `navigator.credentials`.
  std::string public_key_options;
};

/// A browser's response to a Ceremony.
struct CeremonyResponse {
  std::string challenge_id;
  /// The JSON form of a PublicKeyCredential.
  json::View credential;
};

/// Registers passkeys and signs users in with them, under the login rate limits. Thread-safe.
///
/// A registration needs a password, an enrollment token or an assertion by one of the account's passkeys. A token or a
/// session is not enough, because whoever stole one could otherwise obtain permanent access.
class PasskeyService {
 public:
  PasskeyService(const AuthOptions& options, pg::Pool& pool, SignInVerifier& sign_in_verifier)
      : options_(&options.passkeys),
        pool_(&pool),
        sign_in_verifier_(&sign_in_verifier),
        challenges_(options.jwt.secret, options.passkeys.challenge_ttl) {}

  [[nodiscard]] Ceremony begin_login(std::string_view database) const;
  /// Every invalid assertion gets the same error. The log has the cause.
  async::Task<Result<Principal>> finish_login(Attempt attempt, const CeremonyResponse& response);

  /// `step_up` is the response to a login challenge. It is used if `attempt` has no Authorization header.
  async::Task<Result<Ceremony>> begin_registration(Attempt attempt, const std::optional<CeremonyResponse>& step_up);
  /// `attempt` must have the same kind of proof as for `begin_registration`. Returns the credential id in base64url.
  async::Task<Result<std::string>> finish_registration(Attempt attempt, const CeremonyResponse& response,
                                                       std::string_view device_name);

  /// Returns the caller's passkeys as a JSON array.
  async::Task<Result<std::string>> list_passkeys(const Identity& identity);
  async::Task<Status> delete_passkey(const Identity& identity, std::string_view credential_id);

 private:
  /// Who may register a passkey, and why.
  struct Proof {
    std::string_view purpose;
    Enrollment enrollment;
  };

  struct VerifiedAssertion {
    PasskeyAccount account;
    Principal principal;
  };

  async::Task<Result<VerifiedAssertion>> verify_assertion(std::string_view database, const CeremonyResponse& response);
  /// Like `verify_assertion`, but applies the rate limit and hides the cause of a failure.
  async::Task<Result<VerifiedAssertion>> authenticate_assertion(Attempt attempt, const CeremonyResponse& response);

  async::Task<Result<Proof>> verify_authorization(Attempt attempt, bool should_consume_token);
  async::Task<Result<Proof>> verify_enrollment_token(std::string_view database, std::string_view token,
                                                     bool should_consume);
  async::Task<Result<Proof>> verify_step_up(Attempt attempt, const std::optional<CeremonyResponse>& step_up);

  const PasskeyOptions* options_;
  pg::Pool* pool_;
  SignInVerifier* sign_in_verifier_;
  ChallengeCodec challenges_;
};

}  // namespace spindle::auth
