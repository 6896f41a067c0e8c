#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "api/mcp/uri_template.hpp"
#include "json/view.hpp"
#include "jsonschema/output_validator.hpp"

namespace spindle::api::mcp {

/// Ordered by name, as pagination cursors require.
template <class T>
using ByName = std::map<std::string, T, std::less<>>;

struct Function {
  /// The value for `call::Call::method`.
  std::string method;
  /// The function returns the MCP result object itself.
  bool raw = false;
  /// The function is STABLE or IMMUTABLE.
  bool read_only = false;
};

struct ToolOutput {
  std::string schema;
  /// The schema's `type` is exactly "object".
  bool is_object = false;
  jsonschema::OutputValidator validator;
};

struct Tool {
  Function function;
  /// The function's params are not an object, so the tool takes them in the argument `wrapper_argument`.
  bool wrapped = false;
  /// The members of the tools/list entry that all revisions share: a JSON object without its closing brace.
  std::string listing;
  std::string title;
  /// Null if the tool has no output schema.
  std::shared_ptr<const ToolOutput> output;
};

/// The `enum` values of each argument, by argument name.
using EnumValues = ByName<std::vector<std::string>>;

struct Prompt {
  Function function;
  /// A JSON object.
  std::string listing;
  EnumValues enum_values;
};

struct Resource {
  Function function;
  /// A JSON object.
  std::string listing;
  UriTemplate pattern;
  std::string mime_type;
  EnumValues enum_values;
};

/// The functions that one role may call, as MCP tools, prompts and resources.
struct Catalog {
  ByName<Tool> tools;
  /// Maps `catalog::MethodName::sql` to the tool name.
  ByName<std::string> tool_names;
  ByName<Prompt> prompts;
  ByName<Resource> resources;
  ByName<Resource> templates;
  /// Keyed by the prompt name or URI template whose arguments the function completes.
  ByName<Function> completion_functions;

  /// The SQL expression whose result `from_query_result` takes.
  static constexpr std::string_view query =
      "pg_catalog.textcat(pg_catalog.concat('{\"broken_blocks\":', pgarachne.mcp_list_broken_blocks(), "
      "',\"functions\":'), pg_catalog.textcat(pgarachne.format_capabilities(), '}'))";
  static Catalog from_query_result(json::View document);

  /// Finds a tool by its MCP name or by its JSON-RPC method name.
  [[nodiscard]] const Tool* find_tool(std::string_view name) const;
  /// Finds the resource with exactly this URI, or else the longest matching template, whose values are stored in
  /// `variables`.
  [[nodiscard]] const Resource* find_resource(std::string_view uri, Variables& variables) const;
};

}  // namespace spindle::api::mcp
