#include "base/url.hpp"

#include <curl/curl.h>

#include <algorithm>
#include <cctype>
#include <format>
#include <memory>
#include <new>

#include "base/ip_address.hpp"
#include "base/text.hpp"

namespace spindle {
namespace {

using CurlString = std::unique_ptr<char, decltype(&curl_free)>;

std::optional<std::string> get_url_part(CURLU* handle, CURLUPart part) {
  char* value = nullptr;
  if (curl_url_get(handle, part, &value, 0) != CURLUE_OK) return std::nullopt;
  return CurlString(value, curl_free).get();
}

std::optional<std::uint16_t> parse_url_port(std::string_view text) {
  const std::int64_t port = text::to_integer(text).value_or(-1);
  if (text.starts_with('-') || port < 0 || port > UINT16_MAX) return std::nullopt;
  return static_cast<std::uint16_t>(port);
}

bool is_bracketed_ipv6(std::string_view host) {
  return host.starts_with('[') && host.ends_with(']') && host.contains(':') &&
         IpAddress::parse_literal(host.substr(1, host.size() - 2));
}

/// libcurl copies a malformed escape to its output instead of reporting it.
bool has_valid_escapes(std::string_view encoded) {
  const auto is_hex_digit = [](unsigned char character) { return std::isxdigit(character) != 0; };
  for (std::size_t index = encoded.find('%'); index != std::string_view::npos; index = encoded.find('%', index + 1)) {
    if (std::ranges::count_if(encoded.substr(index + 1, 2), is_hex_digit) != 2) return false;
  }
  return true;
}

}  // namespace

std::optional<Url> Url::parse(std::string_view text) {
  const std::size_t scheme_end = text.find(':');
  if (scheme_end == std::string_view::npos || !text.substr(scheme_end).starts_with("://")) return std::nullopt;
  // libcurl would accept a third slash before the host, and would stop reading at a NUL.
  const std::string_view after_scheme = text.substr(scheme_end + 3);
  if (after_scheme.starts_with('/') || text.contains('\0')) return std::nullopt;

  const std::unique_ptr<CURLU, decltype(&curl_url_cleanup)> handle(curl_url(), curl_url_cleanup);
  if (!handle) throw std::bad_alloc();
  constexpr unsigned flags = CURLU_NON_SUPPORT_SCHEME | CURLU_PATH_AS_IS;
  if (curl_url_set(handle.get(), CURLUPART_URL, std::string(text).c_str(), flags) != CURLUE_OK) return std::nullopt;

  // libcurl does not distinguish an empty path, userinfo, query or fragment from an absent one.
  const std::string_view authority = after_scheme.substr(0, after_scheme.find_first_of("/?#"));
  const bool has_path = after_scheme.substr(authority.size()).starts_with('/');
  Url url{.scheme = text::to_lower(get_url_part(handle.get(), CURLUPART_SCHEME).value_or("")),
          .host = text::to_lower(get_url_part(handle.get(), CURLUPART_HOST).value_or("")),
          .port = get_url_part(handle.get(), CURLUPART_PORT).and_then(parse_url_port),
          .path = has_path ? get_url_part(handle.get(), CURLUPART_PATH).value_or("") : "",
          .has_userinfo = authority.contains('@'),
          .has_query_or_fragment = after_scheme.find_first_of("?#") != std::string_view::npos};
  if (url.host.empty()) return std::nullopt;
  return url;
}

std::string Url::get_origin() const {
  const bool is_default_port = !port || (scheme == "http" && *port == 80) || (scheme == "https" && *port == 443);
  return is_default_port ? std::format("{}://{}", scheme, host) : std::format("{}://{}:{}", scheme, host, *port);
}

std::optional<Authority> Authority::parse(std::string_view text) {
  // A DNS name of 255 bytes, a colon and five digits.
  constexpr std::size_t max_bytes = 261;
  constexpr std::size_t max_port_digits = 5;
  if (text.size() > max_bytes) return std::nullopt;
  Authority authority{.host = text};
  if (const std::size_t colon = text.rfind(':'); colon != std::string_view::npos && !text.ends_with(']')) {
    const std::string_view port = text.substr(colon + 1);
    authority = {.host = text.substr(0, colon), .port = parse_url_port(port)};
    if (!authority.port || port.size() > max_port_digits) return std::nullopt;
  }
  if (!is_host_name(authority.host) && !is_bracketed_ipv6(authority.host)) return std::nullopt;
  return authority;
}

bool is_host_name(std::string_view text) {
  return !text.empty() && std::ranges::all_of(text, [](char character) {
    return text::is_alphanumeric(character) || character == '.' || character == '-' || character == '_';
  });
}

bool is_loopback_host(std::string_view host) {
  if (text::equal_ignoring_case(host, "localhost")) return true;
  const auto address = IpAddress::parse_literal(is_bracketed_ipv6(host) ? host.substr(1, host.size() - 2) : host);
  return address && address->is_loopback();
}

std::string percent_encode(std::string_view text) {
  // libcurl limits the size of its output, so long input is encoded in chunks.
  constexpr std::size_t chunk_bytes = 65536;
  std::string encoded;
  for (std::size_t offset = 0; offset < text.size(); offset += chunk_bytes) {
    const std::string_view chunk = text.substr(offset, chunk_bytes);
    const CurlString escaped(curl_easy_escape(nullptr, chunk.data(), static_cast<int>(chunk.size())), curl_free);
    if (!escaped) throw std::bad_alloc();
    encoded += escaped.get();
  }
  return encoded;
}

std::optional<std::string> percent_decode(std::string_view encoded) {
  std::string decoded(encoded);
  if (encoded.contains('%')) {
    if (!has_valid_escapes(encoded)) return std::nullopt;
    int size = 0;
    const CurlString unescaped(curl_easy_unescape(nullptr, encoded.data(), static_cast<int>(encoded.size()), &size),
                               curl_free);
    if (!unescaped) throw std::bad_alloc();
    decoded.assign(unescaped.get(), static_cast<std::size_t>(size));
  }
  if (decoded.contains('\0') || !text::is_utf8(decoded)) return std::nullopt;
  return decoded;
}

std::optional<std::string> decode_form_text(std::string_view encoded) {
  std::string with_spaces(encoded);
  std::ranges::replace(with_spaces, '+', ' ');
  return percent_decode(with_spaces);
}

}  // namespace spindle
