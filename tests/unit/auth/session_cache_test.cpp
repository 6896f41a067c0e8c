#include "auth/session/session_cache.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

namespace spindle::auth {
namespace {

constexpr Instant sign_in_time = Instant{} + 1h;

void put_sessions(SessionCache& cache, std::initializer_list<const char*> session_ids) {
  cache.apply_poll("db", {.start_time = sign_in_time}, sign_in_time);
  for (const char* const session_id : session_ids) {
    cache.put(session_id, {.identity = std::make_shared<Identity>(Identity{.database = "db"})}, sign_in_time);
  }
}

TEST(SessionCache, DoesNotRenewAQueuedSessionThatHasBecomeIdle) {
  SessionCache cache(1h);
  put_sessions(cache, {"idle", "active"});
  ASSERT_TRUE(cache.find("db", "idle", sign_in_time + 30s));
  ASSERT_TRUE(cache.find("db", "active", sign_in_time + 30s));
  ASSERT_TRUE(cache.find("db", "active", sign_in_time + 50s));
  EXPECT_THAT(cache.take_renewals("db", sign_in_time + 51s), testing::ElementsAre("active"));

  ASSERT_TRUE(cache.find("db", "idle", sign_in_time + 55s));
  EXPECT_THAT(cache.take_renewals("db", sign_in_time + 55s), testing::ElementsAre("idle"));
}

TEST(SessionCache, MissesATenthOfTheIdleTimeoutAfterTheRowWasLastRead) {
  SessionCache cache(100s);
  put_sessions(cache, {"session"});
  EXPECT_TRUE(cache.find("db", "session", sign_in_time + 10s));
  EXPECT_FALSE(cache.find("db", "session", sign_in_time + 11s));
}

}  // namespace
}  // namespace spindle::auth
