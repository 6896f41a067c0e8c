#include "http/message.hpp"

#include "base/text.hpp"
#include "base/url.hpp"

namespace spindle::http {

std::optional<std::string_view> Request::get_header(std::string_view name) const {
  for (const Header& candidate : headers) {
    if (text::equal_ignoring_case(candidate.name, name)) return candidate.value;
  }
  return std::nullopt;
}

std::optional<std::string> Request::get_query_parameter(std::string_view name) const {
  if (query.empty()) return std::nullopt;
  for (const std::string_view pair : text::split(query, '&')) {
    const std::size_t equals = pair.find('=');
    if (decode_form_text(pair.substr(0, equals)) != name) continue;
    const std::string_view value = equals == std::string_view::npos ? std::string_view() : pair.substr(equals + 1);
    // An undecodable value is returned as is, so that the caller rejects it instead of using a default.
    return decode_form_text(value).value_or(std::string(value));
  }
  return std::nullopt;
}

}  // namespace spindle::http
