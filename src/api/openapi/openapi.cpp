#include "api/openapi/openapi.hpp"

#include <algorithm>
#include <optional>
#include <vector>

#include "api/listing_cache.hpp"
#include "api/openapi/yaml.hpp"
#include "base/crypto.hpp"
#include "base/text.hpp"
#include "base/url.hpp"
#include "json/writer.hpp"

namespace spindle::api {
namespace {

struct Document {
  std::string_view name;
  /// The SQL that builds the document. Its argument is the base URL.
  std::string_view expression;
  bool as_yaml = false;
};

constexpr std::string_view openapi_expression =
    "pgarachne.format_openapi_document($1 ->> 'argument', pg_catalog.current_database())";
constexpr Document openapi_json{"openapi.json", openapi_expression};
constexpr Document openapi_yaml{"openapi.yaml", openapi_expression, true};
constexpr Document openrpc_json{"openrpc.json", "pgarachne.make_openrpc_document($1 ->> 'argument')"};

/// The base URL depends on the request's Host. Documents are built with this placeholder, so one cached copy serves
/// every host.
const std::string& get_url_placeholder() {
  static const std::string placeholder = "url-" + crypto::encode_hex(crypto::generate_random_bytes(16));
  return placeholder;
}

/// A document split at the URL placeholder, which is inside a double-quoted string.
struct DocumentTemplate {
  std::string before;
  std::optional<std::string> after;
};

DocumentTemplate split_at_url(std::string_view text) {
  const std::size_t offset = text.find(get_url_placeholder());
  if (offset == std::string_view::npos) return {std::string(text)};
  return {std::string(text.substr(0, offset)), std::string(text.substr(offset + get_url_placeholder().size()))};
}

async::Task<> send_document(Exchange& exchange, Document document, std::string url) {
  const auto context = co_await exchange.authenticate();
  if (!context) co_return co_await exchange.send_error(context.error());
  const ListingCache::Query query{.key = std::string(document.name),
                                  .expression = std::string(document.expression),
                                  .argument = get_url_placeholder()};
  const auto cached = co_await exchange.services.listing_cache.get_listing<DocumentTemplate>(
      *context, query, [document](json::View json_document) {
        return split_at_url(document.as_yaml ? to_yaml(json_document) : json_document.minify());
      });
  if (!cached) co_return co_await exchange.send_error(cached.error());
  const auto& [before, after] = **cached;
  // JSON's escape sequences are also valid in a double-quoted YAML string.
  const std::string quoted = json::quote(url);
  std::vector<std::string_view> body{before};
  if (after) body.insert(body.end(), {std::string_view(quoted).substr(1, quoted.size() - 2), *after});
  if (!document.as_yaml) co_return co_await exchange.send_json(200, body);
  exchange.response.add_header("Content-Type", "application/yaml");
  co_await exchange.response.send(200, body);
}

}  // namespace

async::Task<> serve_openapi(Exchange& exchange) {
  const std::string format = text::to_lower(exchange.request.get_query_parameter("format").value_or("json"));
  if (format == "yaml" || format == "yml") return serve_openapi_yaml(exchange);
  if (format != "json") return exchange.send_error({ErrorCode::invalid_request, "format must be json or yaml"});
  return send_document(exchange, openapi_json, exchange.get_public_url());
}

async::Task<> serve_openapi_yaml(Exchange& exchange) {
  return send_document(exchange, openapi_yaml, exchange.get_public_url());
}

async::Task<> serve_openrpc(Exchange& exchange) {
  return send_document(exchange, openrpc_json, exchange.get_public_url() + exchange.get_database_path());
}

async::Task<> serve_method_hint(Exchange& exchange) {
  // This route is unauthenticated, so it must not reveal whether the method exists, or its kind.
  std::string_view path = exchange.request.path;
  if (path.ends_with('/')) path.remove_suffix(1);
  std::string encoded_method(path.substr(path.rfind('/') + 1));
  // See pgarachne.make_openapi_method_path.
  std::ranges::replace(encoded_method, '~', '%');
  const std::string method = percent_decode(encoded_method).value_or("");
  const std::string base = exchange.services.settings.public_path + exchange.get_database_path();
  return exchange.send_error(
      {ErrorCode::not_found,
       text::concat({"This path is documentation only. To call the method, POST this to ", base, "/jsonrpc, or to ",
                     base, R"(/file for a download: {"jsonrpc":"2.0","method":)", json::quote(method),
                     R"(,"params":{},"id":1})"})});
}

}  // namespace spindle::api
