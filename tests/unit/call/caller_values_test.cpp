#include <gtest/gtest.h>

#include "call/redaction.hpp"
#include "call/validation.hpp"

namespace spindle::call {
namespace {

std::string redact(std::string sqlstate, std::string message, std::string_view params, std::string source = {}) {
  return redact_message(
      {.sqlstate = std::move(sqlstate), .message = std::move(message), .source_function = std::move(source)},
      {.params = params, .idempotency_key = "order-key"}, R"({"email":"ada@example.org"})", "{}");
}

TEST(Redaction, RemovesValuesWhateverTheQuotesOrEscapes) {
  EXPECT_EQ(redact("22P02", R"(invalid input syntax for type integer: "a "b" c")", "{}"),
            R"(invalid input syntax for type integer: "?")");
  EXPECT_EQ(redact("22P02", "ungültige Eingabe: » hunter2 «", R"(["hunter\u0032"])"), "ungültige Eingabe: » ? «");
  EXPECT_EQ(redact("P0001", "No account for ADA@example.org, key order-key", "{}"), "No account for ?@?.?, key ?-?");
  EXPECT_EQ(redact("P0001", "Balance 1234 is below ecre", R"(["secret"])"), "Balance ? is below ?");
}

TEST(Redaction, KeepsTheFixedTextOfPostgresMessages) {
  for (const char* message : {"cannot extract elements from a scalar", "argument 1: expected an object",
                              "SRID must be between 0 and 1", "invalid input syntax for type json"}) {
    EXPECT_EQ(redact("22023", message, R"({"a":1,"type":"an","list":[0,"prototype"]})"), message);
  }
}

TEST(Redaction, RemovesAShortValueWhereAMessageCanHoldOne) {
  const std::string_view params = R"(["a",1,"is not a"])";
  EXPECT_EQ(redact("42703", R"(column "a" of a.b is missing)", params), R"(column "?" of ?.b is missing)");
  EXPECT_EQ(redact("42704", "unrecognized unit: a", params), "unrecognized unit: ?");
  EXPECT_EQ(redact("42704", "type « a » inconnu", params), "type « ? » inconnu");
  EXPECT_EQ(redact("2202E", "index 1 out of valid range", params), "index ? out of valid range");
  EXPECT_EQ(redact("42601", "near is not a token", params), "near ? ? ? token");
}

TEST(Redaction, RemovesAWholeValueFromARaisedMessageButKeepsACommonWordOfALongerValue) {
  EXPECT_EQ(redact("P0001", "Answer no is less than 1", R"(["no",1])"), "Answer ? is less than ?");
  EXPECT_EQ(redact("P0001", "This is not a list", R"({"list":"a@x"})"), "This is not a list");
}

TEST(Redaction, KeepsTheArgumentNamesOfATypedFunction) {
  const pg::Diagnostic diagnostic{.sqlstate = "22P02", .message = R"(invalid input value for enum app.category: "x")"};
  EXPECT_EQ(redact_message(diagnostic, {.params = R"({"category":"x"})"}, "{}", "{}", true),
            R"(invalid input value for enum app.category: "?")");
}

TEST(Redaction, KeepsTheNamesInAConstraintViolationUnlessAFunctionRaisedIt) {
  const std::string message = R"(null value in column "title")";
  EXPECT_EQ(redact("23502", message, R"({"title":0})"), message);
  EXPECT_EQ(redact("23502", message, R"({"title":0})", "exec_stmt_raise"), R"(null value in column "?")");
}

TEST(Redaction, OmitsTheMessageWhenTheParamsAreTooLargeToCompare) {
  EXPECT_FALSE(redact("P0001", "hunter2", '"' + std::string(20'000, 'x') + '"').contains("hunter2"));
}

TEST(CountExponentBytes, CountsTheExponentsOfNumbersOnly) {
  EXPECT_EQ(count_exponent_bytes("[1e10, -2.5E+20, 3e-300, 4, true, false]"), 330U);
  EXPECT_EQ(count_exponent_bytes(R"({"1e9": "\"1e9\\", "b": 1e2})"), 2U);
  EXPECT_EQ(count_exponent_bytes("1e99999999999999999999999999"), std::uint64_t{1} << 32U);
}

}  // namespace
}  // namespace spindle::call
