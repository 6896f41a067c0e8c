#include "config/telemetry_parsers.hpp"

#include <algorithm>
#include <charconv>
#include <memory>

#include "base/text.hpp"
#include "base/url.hpp"
#include "config/values.hpp"

namespace spindle::config::parsers {
namespace {

/// A token, as in RFC 9110.
bool is_header_name(std::string_view name) {
  constexpr std::string_view allowed = "abcdefghijklmnopqrstuvwxyz0123456789!#$%&'*+-.^_`|~";
  return !name.empty() && text::to_lower(name).find_first_not_of(allowed) == std::string::npos;
}

/// Accepts "key1=value1,key2=value2", with percent-encoded keys and values.
std::optional<KeyValueList> parse_key_value_list(std::string_view text) {
  KeyValueList list;
  for (const std::string& item : parse_list(text)) {
    const std::size_t equals = item.find('=');
    if (equals == std::string::npos) return std::nullopt;
    auto key = percent_decode(text::trim(std::string_view(item).substr(0, equals)));
    auto value = percent_decode(text::trim(std::string_view(item).substr(equals + 1)));
    if (!key || key->empty() || !value) return std::nullopt;
    list.emplace_back(std::move(*key), std::move(*value));
  }
  return list;
}

}  // namespace

SettingParser bind_request_headers(Field<std::vector<std::string>> field) {
  const auto store = [field](std::string_view text, Settings& settings) {
    std::vector<std::string> names = parse_list(text::to_lower(text));
    std::erase(names, "none");
    std::ranges::sort(names);
    names.erase(std::ranges::unique(names).begin(), names.end());
    const auto is_allowed = [](const std::string& name) {
      return is_header_name(name) && !name.contains('*') &&
             !parse_enum(name, "authorization proxy-authorization cookie");
    };
    if (!std::ranges::all_of(names, is_allowed)) return false;
    settings.*field = std::move(names);
    return true;
  };
  return {"none, or a comma-separated list of header names other than authorization, proxy-authorization and cookie",
          store};
}

SettingParser bind_access_log(Field<std::string> field) {
  return bind_validated_string(field, "errors, all or off",
                               [](std::string_view text) { return parse_enum(text, "errors all off"); });
}

SettingParser bind_otlp_base_url(Field<std::string> field) {
  return bind_validated_string(field, "a URL like http://collector:4318", [](std::string_view text) {
    return parse_base_url(text).transform([](const std::string& url) { return url + "/v1/traces"; });
  });
}

SettingParser bind_otlp_url(Field<std::string> field) {
  return bind_validated_string(field, "a URL like http://collector:4318/v1/traces", [](std::string_view text) {
    const auto url = Url::parse(text);
    return url && url->is_http() && !url->has_userinfo ? std::optional<std::string>(text) : std::nullopt;
  });
}

SettingParser bind_key_value_list(Field<KeyValueList> field) {
  return make_parser(field, "a list like key1=value1,key2=value2, with percent-encoded values", parse_key_value_list);
}

SettingParser bind_otlp_headers(Field<KeyValueList> field) {
  SettingParser parser = bind_key_value_list(field);
  parser.is_secret = true;
  parser.store = [field, store_list = parser.store](std::string_view text, Settings& settings) {
    return store_list(text, settings) && std::ranges::all_of(settings.*field, [](const auto& header) {
             return is_header_name(header.first) && header.second.find_first_of("\r\n") == std::string::npos;
           });
  };
  return parser;
}

SettingParser bind_sampler(Field<std::string> field) {
  return bind_validated_string(
      field, "always_on, always_off or traceidratio, with or without the prefix parentbased_",
      [](std::string_view text) {
        return parse_enum(
            text,
            "always_on always_off traceidratio parentbased_always_on parentbased_always_off parentbased_traceidratio");
      });
}

SettingParser bind_probability(Field<double> field) {
  const auto store = [field](std::string_view text, Settings& settings) {
    const char* const end = std::to_address(text.end());
    const auto parsed = std::from_chars(std::to_address(text.begin()), end, settings.*field);
    return parsed.ec == std::errc{} && parsed.ptr == end && settings.*field >= 0 && settings.*field <= 1;
  };
  return {"a number from 0 to 1", store};
}

}  // namespace spindle::config::parsers
