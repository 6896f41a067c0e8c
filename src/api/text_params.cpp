#include "api/text_params.hpp"

#include <format>
#include <map>

#include "base/text.hpp"
#include "base/url.hpp"
#include "json/writer.hpp"

namespace spindle::api {
namespace {

constexpr std::size_t max_form_fields = 1000;

}  // namespace

Result<std::vector<TextField>> parse_form_fields(std::string_view encoded) {
  std::vector<TextField> fields;
  for (const std::string_view pair : text::split(encoded, '&')) {
    if (pair.empty()) continue;
    if (fields.size() == max_form_fields) {
      return std::unexpected(Error{ErrorCode::too_large,
                                   std::format("The query string or form has more than {} fields", max_form_fields)});
    }
    const std::size_t equals = pair.find('=');
    auto name = decode_form_text(pair.substr(0, equals));
    auto value = decode_form_text(equals == std::string_view::npos ? std::string_view() : pair.substr(equals + 1));
    if (!name || !value) {
      return std::unexpected(Error{
          ErrorCode::invalid_request,
          std::format("Invalid request: field {} is not percent-encoded UTF-8, or contains NUL", fields.size() + 1)});
    }
    fields.push_back({std::move(*name), std::move(*value)});
  }
  return fields;
}

std::string make_text_params(std::span<const TextField> fields) {
  std::map<std::string_view, std::vector<std::string_view>> values_by_name;
  for (const auto& [name, value] : fields) values_by_name[name].emplace_back(value);
  json::Writer params;
  params.begin_object();
  for (const auto& [name, values] : values_by_name) {
    params.key(name);
    if (values.size() > 1) params.begin_array();
    for (const std::string_view value : values) params.string(value);
    if (values.size() > 1) params.end_array();
  }
  return params.end_object().take();
}

}  // namespace spindle::api
