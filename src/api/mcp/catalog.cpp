#include "api/mcp/catalog.hpp"

#include <algorithm>
#include <format>
#include <set>
#include <unordered_map>

#include "api/mcp/block_validation.hpp"
#include "api/mcp/derived_output.hpp"
#include "api/mcp/names.hpp"
#include "api/mcp/schemas.hpp"
#include "base/url.hpp"
#include "catalog/method_name.hpp"
#include "json/writer.hpp"
#include "telemetry/log.hpp"

namespace spindle::api::mcp {
namespace {

using json::Kind;
using json::View;

std::string get_string_or_empty(View value) { return value.as_string().value_or(""); }

/// One element of `capabilities`.
struct FunctionEntry {
  explicit FunctionEntry(View entry) {
    for (const auto& [key, value] : entry.get_members()) {
      if (key == "method") function.method = get_string_or_empty(value);
      if (key == "schema") sql_name.schema = get_string_or_empty(value);
      if (key == "name") sql_name.function = get_string_or_empty(value);
      if (key == "description") description = get_string_or_empty(value);
      if (key == "kind") has_own_route = value.as_string() != "rpc";
      if (key == "read_only") function.read_only = value.is_true();
      if (key == "parameters") parameters = value;
      if (key == "parameters_without_files") parameters_without_files = value;
      if (key == "result") result = value;
      if (key == "result_source") is_result_derived = value.as_string() == "catalog";
      if (key == "mcp") options = value;
    }
    // A model cannot send a file.
    if (parameters_without_files) parameters = parameters_without_files;
    function.raw = options["raw"].is_true();
    name = derive_name(sql_name.schema, sql_name.function);
    custom_name = get_string_or_empty(options["name"]);
    uri = get_string_or_empty(options["uri"]);
  }

  [[nodiscard]] bool is_published() const {
    return (!has_own_route || parameters_without_files) && function.method != "capabilities" &&
           !options["hidden"].is_true();
  }

  [[nodiscard]] std::string get_title() const { return options["title"].as_string().value_or(function.method); }

  void log_ignored_option(std::string_view problem) const {
    log::warn("Ignoring a key of a function's MCP block", {{"method", function.method}, {"problem", problem}});
  }

  Function function;
  catalog::MethodName sql_name;
  std::string name;
  std::string custom_name;
  std::string uri;
  std::string description;
  bool has_own_route = false;
  bool is_result_derived = false;
  View parameters;
  View parameters_without_files;
  View result;
  View options;
};

/// Applies each custom name that is unambiguous, so that a call never reaches the wrong function.
void apply_custom_names(std::vector<FunctionEntry>& entries) {
  std::multiset<std::string> name_counts;
  for (const FunctionEntry& entry : entries) {
    name_counts.insert(entry.name);
    if (entry.custom_name != entry.name) name_counts.insert(entry.custom_name);
  }
  for (FunctionEntry& entry : entries) {
    if (entry.custom_name.empty()) continue;
    if (name_counts.count(entry.custom_name) > 1) {
      entry.log_ignored_option("another function has that name");
    } else {
      entry.name = entry.custom_name;
    }
  }
}

void write_annotations(json::Writer& out, const FunctionEntry& entry) {
  const auto get_hint = [&entry](std::string_view name) {
    const View nested = entry.options["annotations"][name];
    const View value = nested ? nested : entry.options[name];
    return value.is(Kind::boolean) ? value : View();
  };
  const View read_only = get_hint("readOnlyHint");
  out.key("annotations")
      .begin_object()
      .key("readOnlyHint")
      .boolean(read_only ? read_only.is_true() : entry.function.read_only);
  for (const std::string_view name : {"destructiveHint", "idempotentHint", "openWorldHint"}) {
    if (const View value = get_hint(name)) out.key(name).raw(value.get_raw());
  }
  if (const auto title = entry.options["annotations"]["title"].as_string()) out.key("title").string(*title);
  out.end_object();
}

/// Makes tools, and converts each distinct schema once. It keeps views of the entries' schemas.
class ToolFactory {
 public:
  Tool make_tool(const FunctionEntry& entry) {
    const PublishedInput& input = get_input(entry.parameters);
    json::Writer listing;
    listing.begin_object().key("name").string(entry.name).key("description").string(entry.description);
    listing.key("inputSchema").raw(input.schema);
    write_annotations(listing, entry);
    // The RESULT block of a raw function describes the whole MCP result, not its structured content.
    return {entry.function, input.wrapped, listing.take(), json::quote(entry.get_title()),
            entry.function.raw ? nullptr : get_output(entry)};
  }

 private:
  using OutputPtr = std::shared_ptr<const ToolOutput>;

  const PublishedInput& get_input(View parameters) {
    const auto [found, is_new] = inputs_.try_emplace(parameters.get_raw());
    if (is_new) found->second = publish_input(parameters);
    return found->second;
  }

  OutputPtr get_output(const FunctionEntry& entry) {
    auto& outputs = entry.is_result_derived ? derived_outputs_ : declared_outputs_;
    const auto [found, is_new] = outputs.try_emplace(entry.result.get_raw());
    if (!is_new) return found->second;
    const std::string widened = entry.is_result_derived ? widen_derived_schema(entry.result) : "";
    if (const auto schema = publish_output(widened.empty() ? entry.result : View::from_trusted(widened))) {
      found->second = std::make_shared<const ToolOutput>(
          *schema, View::from_trusted(*schema)["type"].as_string() == "object", jsonschema::OutputValidator(*schema));
    }
    return found->second;
  }

  std::unordered_map<std::string_view, PublishedInput> inputs_;
  std::unordered_map<std::string_view, OutputPtr> derived_outputs_;
  std::unordered_map<std::string_view, OutputPtr> declared_outputs_;
};

EnumValues get_enum_values(View schema) {
  EnumValues enum_values;
  for (const auto& [name, property] : schema["properties"].get_members()) {
    for (const View value : property["enum"].get_elements()) {
      if (auto enum_value = value.as_string()) enum_values[name].push_back(std::move(*enum_value));
    }
  }
  return enum_values;
}

Prompt make_prompt(const FunctionEntry& entry) {
  const std::vector<View> required = entry.parameters["required"].get_elements();
  json::Writer out;
  out.begin_object().key("name").string(entry.name).key("title").string(entry.get_title());
  out.key("description").string(entry.description).key("arguments").begin_array();
  for (const json::Member& argument : entry.parameters["properties"].get_members()) {
    out.begin_object().key("name").string(argument.key);
    if (const auto description = argument.value["description"].as_string()) out.key("description").string(*description);
    out.key("required").boolean(std::ranges::any_of(required, [&](View required_name) {
      return required_name.as_string() == argument.key;
    }));
    out.end_object();
  }
  return {entry.function, out.end_array().end_object().take(), get_enum_values(entry.parameters)};
}

void add_resource(Catalog& catalog, const FunctionEntry& entry) {
  std::string uri = entry.uri;
  std::optional<UriTemplate> pattern = UriTemplate::parse(uri);
  if (!pattern || catalog.resources.contains(uri) || catalog.templates.contains(uri)) {
    if (pattern) entry.log_ignored_option("another function has that uri");
    uri = std::format("function:///{}/{}", percent_encode(entry.sql_name.schema),
                      percent_encode(entry.sql_name.function));
    pattern = UriTemplate::parse(uri);
  }
  if (!pattern) return;
  const bool is_template = pattern->has_variables();
  std::string mime_type = get_string_or_empty(entry.options["mimeType"]);
  json::Writer out;
  out.begin_object().key(is_template ? "uriTemplate" : "uri").string(uri);
  out.key("name").string(entry.custom_name.empty() ? entry.name : entry.custom_name);
  out.key("title").string(entry.get_title()).key("description").string(entry.description);
  if (!mime_type.empty()) out.key("mimeType").string(mime_type);
  (is_template ? catalog.templates : catalog.resources)
      .emplace(std::move(uri), Resource{entry.function, out.end_object().take(), std::move(*pattern),
                                        std::move(mime_type), get_enum_values(entry.parameters)});
}

}  // namespace

Catalog Catalog::from_query_result(View document) {
  // One scan, because the document is large.
  View broken_blocks;
  View functions;
  for (const auto& [key, value] : document.get_members()) {
    if (key == "broken_blocks") broken_blocks = value;
    if (key == "functions") functions = value;
  }
  std::set<std::string> broken_functions;
  for (const View function : broken_blocks.get_elements()) {
    broken_functions.insert(
        catalog::MethodName{get_string_or_empty(function["schema"]), get_string_or_empty(function["name"])}.sql());
  }
  Catalog catalog;
  std::vector<FunctionEntry> tools;
  std::vector<FunctionEntry> prompts;
  for (const View element : functions.get_elements()) {
    FunctionEntry entry(element);
    if (!entry.is_published()) continue;
    // Fail closed: the block may have been meant to hide the function, or to publish it as something other than a tool.
    if (const auto error = broken_functions.contains(entry.sql_name.sql()) ? "the block is not a JSON object"
                                                                           : find_block_error(entry.options)) {
      log::warn("Function is hidden from MCP because its MCP block is invalid",
                {{"method", entry.function.method}, {"problem", *error}});
      continue;
    }
    const std::string kind = get_block_kind(entry.options);
    if (kind == "resource") {
      add_resource(catalog, entry);
    } else if (kind == "completion") {
      catalog.completion_functions.emplace(entry.uri.empty() ? entry.custom_name : entry.uri, entry.function);
    } else if (kind == "prompt") {
      prompts.push_back(std::move(entry));
    } else {
      tools.push_back(std::move(entry));
    }
  }
  apply_custom_names(tools);
  apply_custom_names(prompts);
  ToolFactory tool_factory;
  for (const FunctionEntry& entry : tools) {
    if (catalog.tools.emplace(entry.name, tool_factory.make_tool(entry)).second)
      catalog.tool_names[entry.sql_name.sql()] = entry.name;
  }
  for (const FunctionEntry& entry : prompts) catalog.prompts.emplace(entry.name, make_prompt(entry));
  return catalog;
}

const Tool* Catalog::find_tool(std::string_view name) const {
  if (const auto found = tools.find(name); found != tools.end()) return &found->second;
  const auto parsed = catalog::parse_method_name(name);
  const auto listed = parsed ? tool_names.find(parsed->sql()) : tool_names.end();
  return listed == tool_names.end() ? nullptr : &tools.at(listed->second);
}

const Resource* Catalog::find_resource(std::string_view uri, Variables& variables) const {
  if (const auto found = resources.find(uri); found != resources.end()) return &found->second;
  const Resource* best = nullptr;
  std::size_t best_size = 0;
  for (const auto& [pattern, resource] : templates) {
    if (pattern.size() <= best_size) continue;
    if (auto matched = resource.pattern.match(uri)) {
      variables = std::move(*matched);
      best = &resource;
      best_size = pattern.size();
    }
  }
  return best;
}

}  // namespace spindle::api::mcp
