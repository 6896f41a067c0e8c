#include <algorithm>
#include <format>
#include <map>

#include "api/files/csv_field.hpp"
#include "api/files/paths.hpp"
#include "api/mcp/names.hpp"
#include "api/mcp/uri_template.hpp"
#include "api/request_headers.hpp"
#include "api/text_params.hpp"
#include "auth/credentials.hpp"
#include "auth/jwt/jose.hpp"
#include "auth/trusted_proxies.hpp"
#include "base/crypto.hpp"
#include "base/ip_address.hpp"
#include "base/printable.hpp"
#include "base/text.hpp"
#include "base/url.hpp"
#include "catalog/interval_fields.hpp"
#include "catalog/method_name.hpp"
#include "events/channels.hpp"
#include "events/frame.hpp"
#include "events/replay_buffer.hpp"
#include "http/gzip.hpp"
#include "http/headers/conditional.hpp"
#include "pg/quote.hpp"
#include "pg/replicas/read_after.hpp"
#include "targets.hpp"
#include "telemetry/trace_context.hpp"

namespace spindle::fuzz {
namespace {

bool has_any_of(std::string_view text, std::string_view characters) {
  return text.find_first_of(characters) != std::string_view::npos;
}

bool has_control_character(std::string_view text) {
  return std::ranges::any_of(text, [](unsigned char byte) { return byte < ' ' || byte == 0x7F; });
}

/// The fuzzer does not know the secret, so no token that it generates may verify.
void fuzz_token(std::string_view value) {
  static const auto key = auth::Key::from_secret(crypto::generate_random_bytes(32));
  const auto decoded = auth::Jws::decode(value);
  if (decoded) require(json::parse(decoded->payload)->is(json::Kind::object) && !key.verify_signature(value, *decoded));
}

/// Takes the token parts without base64url encoding, so that mutations reach the JSON parser more often.
void fuzz_token_parts(std::string_view value) {
  std::string encoded;
  for (const auto part : text::split(value, '|')) encoded += crypto::encode_base64url(part) + '.';
  encoded.pop_back();
  fuzz_token(encoded);
}

void fuzz_authorization(std::string_view header) {
  const auto credentials = auth::parse_authorization(header);
  if (credentials.kind == auth::Credentials::Kind::jwt) fuzz_token(credentials.value);
  if (credentials.kind != auth::Credentials::Kind::basic) return;
  const auto login = auth::decode_basic(credentials.value);
  if (!auth::validate_login_syntax(login)) return;
  const std::string both = login.user + login.password;
  require(!login.user.empty() && !login.password.empty() && text::is_utf8(both) && !has_any_of(both, {"\0", 1}));
}

void fuzz_cookie(std::string_view value) {
  static const crypto::AeadCipher cipher("", "fuzz");
  require(!cipher.decrypt(value, "context") && cipher.decrypt(cipher.encrypt(value, "context"), "context") == value);
}

void fuzz_method(std::string_view input) {
  const auto name = catalog::parse_method_name(input);
  if (!name) return;
  require(api::mcp::is_safe_name(api::mcp::derive_name(name->schema, name->function)));
  const std::string quoted = name->sql();
  const auto reparsed = catalog::parse_method_name(quoted);
  require(reparsed ? reparsed->schema == name->schema && reparsed->function == name->function : quoted.size() > 256);
}

void fuzz_interval(std::string_view text) {
  // The modifiers of `interval day` and `interval year`.
  const bool exceeds_days = catalog::exceeds_interval_fields(0x8FFFF, text);
  const bool exceeds_years = catalog::exceeds_interval_fields(0x4FFFF, text);
  require(has_any_of(text, "123456789") || !(exceeds_days || exceeds_years));
  require(!catalog::exceeds_interval_fields(-1, text));
}

void fuzz_channels(std::string_view list) {
  const auto names = events::parse_channels(list, 4);
  if (!names) return;
  require(!names->empty() && names->size() <= 4);
  std::string quoted;
  for (const std::string& name : *names) {
    require(!name.empty() && name.size() <= pg::max_name_bytes);
    quoted += pg::quote_identifier(name) + ',';
  }
  require(*events::parse_channels(quoted, 4) == *names);
}

void fuzz_last_event_id(std::string_view id) {
  events::ReplayBuffer replay_buffer;
  const auto reader = std::make_shared<events::Reader>();
  replay_buffer.join(reader, std::vector<std::string>{"a"});
  replay_buffer.mark_listening(replay_buffer.take_changes({}).listen);
  replay_buffer.append(std::vector<pg::Notification>(3, {"a", "text"}));
  const bool resumed = replay_buffer.start(*reader, std::string(id));
  require(replay_buffer.take_batch(*reader).event_count <= (resumed ? 3U : 0U));
  replay_buffer.leave(reader, {});
}

void fuzz_payload(std::string_view value) {
  std::string content(value);
  std::ranges::replace(content, '|', '\n');
  std::string frame;
  events::append_event(frame, "1", content, content);
  const auto lines = text::split(frame, '\n');
  require(lines.size() == 4 && !has_any_of(frame, "\r") && json::parse(lines[1].substr(6)));
  require(!has_control_character(text::to_printable(content)) && text::is_utf8(text::to_printable(content)));
}

void fuzz_traceparent(std::string_view value) {
  std::array<char, 32> buffer{};
  const auto parent = telemetry::parse_traceparent(value);
  require(!parent || telemetry::format_trace_id(parent->trace_id, buffer) == value.substr(3, buffer.size()));
}

void fuzz_user_agent(std::string_view value) {
  if (!text::is_utf8(value)) return;
  const std::string object =
      api::format_request_headers({.headers = {{"User-Agent", value}}}, std::array{std::string("user-agent")});
  require((*json::parse(object))["user-agent"].as_string() == value);
}

void fuzz_archive_paths(std::string_view list) {
  api::file::PathSet paths;
  for (const std::string_view path : text::split(list, ',')) {
    if (paths.add(path)) continue;
    const std::string with_slashes = std::format("/{}/", path);
    for (const char* part : {"//", "/./", "/../"}) require(!with_slashes.contains(part));
    require(text::is_utf8(path) && !has_control_character(path) && !has_any_of(path, "\\:"));
    require(paths.add(text::to_lower(path)) && paths.add(std::format("{}/child", path)));
  }
}

void fuzz_filename(std::string_view name) {
  const std::string clean = api::file::sanitize_filename(name);
  require(clean.size() <= 255 && text::is_utf8(clean) && !has_control_character(clean) && !has_any_of(clean, "/\\"));
  const std::string header = api::file::make_content_disposition(clean);
  require(!has_control_character(header) && std::ranges::count(header, '"') == 2 &&
          std::ranges::count(header, ';') == 2);
  const std::string portable = api::file::make_portable_filename(name);
  require(!portable.empty() && portable.size() <= 255 && !api::file::PathSet().add(portable));
}

void fuzz_query(std::string_view query) {
  const auto fields = api::parse_form_fields(query);
  if (!fields) return;
  const std::string params = api::make_text_params(*fields);
  const auto parsed = json::parse(params);
  require(parsed && parsed->get_members().size() <= fields->size());
}

void fuzz_csv_field(std::string_view text) {
  std::string field;
  api::file::append_csv_field(field, text, api::file::is_formula(text));
  const bool is_quoted = field.starts_with('"');
  for (const char* formula : {";=", "\t=", "\r=", "\n="}) require(!field.contains(formula));
  require(is_quoted ? std::ranges::count(field, '"') % 2 == 0 : !has_any_of(field, ",\"\r\n"));
  require(
      !api::file::is_formula(std::string_view(field).substr(is_quoted ? 1 : 0, field.size() - (is_quoted ? 2 : 0))));
}

void fuzz_uri(std::string_view template_and_uri) {
  const auto parts = text::split(template_and_uri, ' ');
  const auto parsed = api::mcp::UriTemplate::parse(parts.front());
  const auto variables = parsed ? parsed->match(parts.back()) : std::nullopt;
  if (variables) require(parsed->has_variables() || variables->empty());
  if (const auto decoded = percent_decode(parts.back())) {
    require(text::is_utf8(*decoded) && percent_decode(percent_encode(*decoded)) == decoded);
  }
}

void fuzz_read_after(std::string_view value) {
  const auto position = pg::parse_read_after(value, WallTime{} + 24h);
  if (!position || *position == pg::WalPosition{}) return;
  require(value.ends_with(std::format("{:08x}{:016x}", position->timeline, position->lsn)));
}

void fuzz_headers(const http::Request& request) {
  static const auth::TrustedProxies proxies({"10.0.0.0/8", "fd00::/8"});
  const auth::Client client = proxies.get_client(request);
  const auto address = IpAddress::parse(client.address);
  require(address && address->to_string() == client.address);
  require(!client.host.empty() && !has_control_character(client.host) && !has_any_of(client.host, " \"'<>/\\@?#"));

  constexpr std::uint64_t size = 1000;
  const http::Validators version{R"("v1")", 784111777};
  const auto part = http::select_range(request, version, size);
  require(part.status == 416 || (part.length > 0 && part.offset < size && part.length <= size - part.offset));
  const int status = http::check_preconditions(request, version).value_or(304);
  require(status == 304 || status == 412);
  require(!http::accepts_gzip(request) || request.get_header("Accept-Encoding"));
}

}  // namespace

void fuzz_fields(std::string_view input) {
  static const std::map<std::string_view, void (*)(std::string_view)> parsers{{"Authorization", fuzz_authorization},
                                                                              {"Token", fuzz_token_parts},
                                                                              {"Cookie", fuzz_cookie},
                                                                              {"X-Read-After", fuzz_read_after},
                                                                              {"Method", fuzz_method},
                                                                              {"Channels", fuzz_channels},
                                                                              {"Last-Event-ID", fuzz_last_event_id},
                                                                              {"Payload", fuzz_payload},
                                                                              {"Paths", fuzz_archive_paths},
                                                                              {"Filename", fuzz_filename},
                                                                              {"Query", fuzz_query},
                                                                              {"Csv", fuzz_csv_field},
                                                                              {"traceparent", fuzz_traceparent},
                                                                              {"User-Agent", fuzz_user_agent},
                                                                              {"Interval", fuzz_interval},
                                                                              {"Uri", fuzz_uri}};
  http::Request request{.method = "GET", .peer_address = "10.0.0.1"};
  for (const std::string_view line : text::split(input, '\n')) {
    const std::size_t colon = line.find(": ");
    if (colon == std::string_view::npos) continue;
    const auto& [name, value] =
        request.headers.emplace_back(http::Header{line.substr(0, colon), line.substr(colon + 2)});
    // A copy of the exact size, so that the sanitizer sees a read past the value's end.
    const std::vector<char> copy(value.begin(), value.end());
    if (const auto found = parsers.find(name); found != parsers.end()) found->second({copy.begin(), copy.end()});
  }
  fuzz_headers(request);
}

}  // namespace spindle::fuzz
