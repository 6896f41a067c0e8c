#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace spindle {

/// An absolute URL with a host. It is parsed by libcurl, so validation and the HTTP client agree on the host.
struct Url {
  /// Accepts any scheme. Returns nullopt for a relative URL, an empty host, whitespace or control characters.
  static std::optional<Url> parse(std::string_view text);

  [[nodiscard]] bool is_http() const { return scheme == "http" || scheme == "https"; }
  /// Returns "scheme://host[:port]" as in an Origin header, which omits the default HTTP and HTTPS ports.
  [[nodiscard]] std::string get_origin() const;

  /// Lowercase.
  std::string scheme;
  /// Lowercase. An IPv6 address keeps its brackets.
  std::string host;
  std::optional<std::uint16_t> port;
  /// Percent-encoded, and not normalized. Empty if the URL has no path.
  std::string path;
  bool has_userinfo = false;
  bool has_query_or_fragment = false;
};

/// The value of a Host header: "host[:port]", without userinfo.
struct Authority {
  /// Runs on every request, so it does not allocate for a host name. `host` refers to `text`.
  static std::optional<Authority> parse(std::string_view text);

  /// An IPv6 address keeps its brackets.
  std::string_view host;
  std::optional<std::uint16_t> port;
};

/// Tests for a non-empty string of ASCII letters, digits, '.', '-' and '_'. An IPv4 address qualifies.
bool is_host_name(std::string_view text);

/// Tests for "localhost" or a loopback IP address, optionally in brackets.
bool is_loopback_host(std::string_view host);

/// Escapes all characters except the unreserved ones of RFC 3986.
std::string percent_encode(std::string_view text);

/// Returns nullopt if an escape is malformed, or if the result contains NUL or is not UTF-8.
std::optional<std::string> percent_decode(std::string_view encoded);

/// Like `percent_decode`, for a name or a value of a query string or a form, where '+' is a space.
std::optional<std::string> decode_form_text(std::string_view encoded);

}  // namespace spindle
