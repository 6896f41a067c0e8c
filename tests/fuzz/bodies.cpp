#include <simdjson.h>

#include "api/jsonrpc/request.hpp"
#include "api/mcp/message.hpp"
#include "api/mcp/schemas.hpp"
#include "api/openapi/yaml.hpp"
#include "auth/claims.hpp"
#include "auth/jwt/jose.hpp"
#include "auth/jwt/provider_role.hpp"
#include "base/text.hpp"
#include "cli/typescript/types.hpp"
#include "events/channels.hpp"
#include "jsonschema/input_schema.hpp"
#include "targets.hpp"

namespace spindle::fuzz {
namespace {

using json::Kind;
using json::View;

bool is_json(std::string_view text) { return static_cast<bool>(json::parse(text)); }

bool is_object(std::string_view text) { return is_json(text) && text.starts_with('{'); }

void require_equal(View actual, simdjson::dom::element expected) {
  if (expected.is_array()) {
    const auto elements = actual.get_elements();
    const simdjson::dom::array array = expected.get_array().value();
    require(actual.is(Kind::array) && elements.size() == array.size());
    auto next = elements.begin();
    for (const simdjson::dom::element element : array) require_equal(*next++, element);
  } else if (expected.is_object()) {
    const auto members = actual.get_members();
    const simdjson::dom::object object = expected.get_object().value();
    require(actual.is(Kind::object) && members.size() == object.size());
    auto next = members.begin();
    for (const auto [key, value] : object) {
      require(next->key == key);
      require_equal(next++->value, value);
    }
    if (!members.empty()) require(actual[members.back().key].get_raw() == members.back().value.get_raw());
  } else if (expected.is_string()) {
    require(actual.as_string() == expected.get_string().value());
  } else if (expected.is_int64()) {
    require(actual.as_integer() == expected.get_int64().value());
  } else if (expected.is_bool()) {
    require(actual.is(Kind::boolean) && actual.is_true() == expected.get_bool().value());
  } else {
    require(actual.is(expected.is_null() ? Kind::null : Kind::number) && is_json(actual.get_raw()));
  }
}

/// simdjson also rejects numbers that it cannot represent, and lone surrogates.
void compare_with_simdjson(std::string_view input, const Result<View>& actual) {
  static simdjson::dom::parser parser;
  simdjson::dom::element expected;
  const simdjson::padded_string padded(text::strip_bom(input));
  const auto simdjson_error = parser.parse(padded).get(expected);
  if (!actual) {
    // Version 3.0 treats NUL as the end of a number or a literal.
    require(simdjson_error != simdjson::SUCCESS || actual.error().code == ErrorCode::too_large || input.contains('\0'));
  } else if (simdjson_error == simdjson::SUCCESS) {
    require_equal(*actual, expected);
    const std::string compact = actual->minify();
    require(is_json(compact) && !compact.contains('\n'));
    require_equal(View::from_trusted(compact), expected);
  } else {
    require(simdjson_error == simdjson::NUMBER_ERROR || simdjson_error == simdjson::STRING_ERROR);
  }
}

void fuzz_jsonrpc_request(View envelope) {
  const auto request = api::jsonrpc::read_request(envelope);
  require(is_json(request.id));
  require(request.call ? is_json(request.call->params) : !request.is_notification);
}

/// The member `headers` of `body` supplies the HTTP request headers.
void fuzz_mcp_message(View body) {
  const auto headers = body["headers"].get_members();
  std::vector<std::string> values;
  values.reserve(headers.size());
  http::Request request;
  for (const auto& [name, value] : headers) {
    request.headers.push_back({name, values.emplace_back(value.as_string().value_or(""))});
  }
  const auto message = api::mcp::read_message(body, request);
  require(message.id.empty() || is_json(message.id));
  if (message.error_reply) require(is_object(message.error_reply->render(message.id, message.is_modern())));
  require(message.error_reply || !message.arguments || message.arguments.is(Kind::object));
}

void fuzz_schema(View schema, View params) {
  require(is_object(api::mcp::publish_input(schema).schema));
  require(is_object(api::mcp::publish_output(schema).value_or("{}")));
  const auto compiled = jsonschema::InputSchema::compile(schema.get_raw());
  if (!compiled) return require(!compiled.error().message.empty());
  for (const std::string& keyword : compiled->get_unenforced_keywords()) require(text::is_utf8(keyword));
  for (const View instance : params.get_elements()) {
    const Status status = compiled->check(instance.get_raw());
    require(status || !status.error().message.empty());
    require(static_cast<bool>(status) == static_cast<bool>(compiled->check(instance.minify())));
  }
}

void fuzz_claims(View claims) {
  const std::string merged = auth::merge_claims(claims, {{"db_role", R"("gateway_role")"}});
  require(is_object(merged) && View::from_trusted(merged)["db_role"].as_string() == "gateway_role");

  auth::JwtOptions options;
  options.role_claim = claims["pointer"].as_string().value_or("db_role");
  options.allowed_roles = {"alice", "bob"};
  const auto role = auth::select_provider_role(claims, options);
  require(!role || *role == "alice" || *role == "bob");

  // A channel name that two different pairs of claim values could produce never matches.
  require(!events::matches_pattern("a{x}:{y}", claims, "a1:2:3"));
  if (const auto key = auth::Key::from_jwk(claims))
    require(!key->allows_algorithm("HS256") && !key->allows_algorithm("none"));
}

void fuzz_yaml(View document) {
  const std::string yaml = api::to_yaml(document);
  require(text::is_utf8(yaml));
  require(std::ranges::none_of(yaml, [](unsigned char byte) { return (byte < ' ' && byte != '\n') || byte == 0x7F; }));
  for (const char* character : {"\u0085", "\u2028", "\u2029", "\uFEFF", "\uFFFF"}) require(!yaml.contains(character));
  require(yaml == api::to_yaml(View::from_trusted(document.minify())));
}

}  // namespace

void fuzz_bodies(std::string_view input) {
  const auto parsed = json::parse(input);
  compare_with_simdjson(input, parsed);
  if (!parsed) return;
  const View body = *parsed;
  fuzz_jsonrpc_request(body);
  fuzz_mcp_message(body);
  fuzz_yaml(body);
  if (const View schema = body["schema"]) fuzz_schema(schema, body["params"]);
  if (const View claims = body["claims"]) fuzz_claims(claims);
  if (const View listing = body["listing"]) {
    require(text::is_utf8(cli::typescript::generate_declarations(listing, "")));
  }
}

}  // namespace spindle::fuzz
