#include "pg/connect_failure.hpp"

#include <gtest/gtest.h>

namespace spindle::pg {
namespace {

Error classify_login_error(const std::string& server_error, bool asked_for_password) {
  const Target target{.hosts = {"db"}, .ports = {5432}, .database = "shop", .user = "alice", .password = "secret"};
  return classify_connect_failure(target, {"connection failed: FATAL:  " + server_error + "\n", asked_for_password});
}

TEST(ConnectFailure, AProxyErrorAfterThePasswordIsARejectionUnlessItReportsAnOutage) {
  for (const char* message :
       {"Wrong password", "password authentication failed for user 'too many'", "Access denied"}) {
    EXPECT_EQ(classify_login_error(std::string("XX000: ") + message, true).code, ErrorCode::unauthenticated) << message;
  }
  for (const char* message :
       {"Max client connections reached", "Couldn't connect to compute node", "checkout timeout"}) {
    EXPECT_EQ(classify_login_error(std::string("XX000: ") + message, true).code, ErrorCode::unavailable) << message;
  }
}

TEST(ConnectFailure, AProxyErrorBeforeThePasswordIsAnOutageUnlessTheUserIsUnknown) {
  EXPECT_EQ(classify_login_error("XX000: Internal error", false).code, ErrorCode::unavailable);
  EXPECT_EQ(classify_login_error("XX000: Tenant or user not found", false).code, ErrorCode::unauthenticated);
}

TEST(ConnectFailure, AConnectionLimitConfirmsThePasswordOnlyAfterAuthentication) {
  EXPECT_TRUE(classify_login_error("53300: too many connections for role \"alice\"", true).is_credential_authentic);
  EXPECT_FALSE(classify_login_error("53300: sorry, too many clients already", false).is_credential_authentic);
}

}  // namespace
}  // namespace spindle::pg
