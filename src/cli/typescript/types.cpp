#include "cli/typescript/types.hpp"

#include <algorithm>
#include <format>
#include <ranges>
#include <set>
#include <vector>

#include "cli/typescript/number_layouts.hpp"
#include "cli/typescript/schema_converter.hpp"
#include "cli/typescript/syntax.hpp"
#include "cli/typescript/type_names.hpp"

namespace spindle::cli::typescript {
namespace {

using json::View;

/// One function of a method: an element of `capabilities`, or of its `overloads`.
struct Function {
  explicit Function(View entry)
      : capability(entry),
        params(entry["parameters"]),
        result(entry["result"]),
        is_typed(entry["arguments"].is(json::Kind::array)),
        is_download(entry["kind"].as_string() == "file"),
        is_upload(entry["kind"].as_string() == "upload"),
        has_derived_result(!is_download && entry["result_source"].as_string() == "catalog") {}

  View capability;
  View params;
  View result;
  bool is_typed;
  bool is_download;
  bool is_upload;
  bool has_derived_result;
};

std::vector<Function> list_functions(View method) {
  const View overloads = method["overloads"];
  std::vector<Function> functions;
  for (const View entry : overloads ? overloads.get_elements() : std::vector{method}) functions.emplace_back(entry);
  return functions;
}

std::set<NamedType> list_named_types(View capabilities) {
  std::set<NamedType> types;
  for (const View method : capabilities.get_elements()) {
    for (const Function& function : list_functions(method)) {
      if (function.is_typed) collect_named_types(function.params, true, types);
      if (function.has_derived_result) collect_named_types(function.result, false, types);
    }
  }
  return types;
}

std::string format_literal_union(const std::vector<std::string>& literals) {
  return literals.empty() ? " never" : "\n  | " + join_strings(literals, "\n  | ");
}

bool is_json_argument(View schema) {
  const auto type = schema["x-pg-type"].as_string();
  return type == "json" || type == "jsonb";
}

bool is_json_array_argument(View schema) { return is_json_argument(schema["items"]); }

bool is_file_argument(View schema) {
  return (schema["items"] ? schema["items"] : schema)["x-pg-type"].as_string() == "pgarachne.upload";
}

/// Returns the names of the arguments whose schema satisfies `predicate`, as comma-separated literals.
std::string format_argument_names(View params, bool (*predicate)(View)) {
  std::vector<std::string> names;
  for (const auto& [name, schema] : params["properties"].get_members()) {
    if (predicate(schema)) names.push_back(format_string_literal(name));
  }
  return join_strings(names, ", ");
}

class DeclarationGenerator {
 public:
  explicit DeclarationGenerator(TypeNames type_names) : converter_(std::move(type_names)) {}

  void add_method(View method) {
    const std::string name = format_string_literal(method["method"].as_string().value_or(""));
    const std::vector<Function> functions = list_functions(method);
    const bool is_overloaded = functions.size() > 1;
    std::vector<std::string> call_types;
    std::vector<std::string> download_types;
    std::vector<std::string> upload_types;
    std::vector<std::string> signatures;
    for (const Function& function : functions) {
      auto& types = function.is_download ? download_types : call_types;
      (function.is_upload ? upload_types : types).push_back(format_function_type(function, is_overloaded));
      if (auto signature = format_signature(function, is_overloaded)) signatures.push_back(std::move(*signature));
    }
    const auto format_member = [&](const std::vector<std::string>& types) {
      if (types.empty()) return std::string();
      return std::format("{}  {}: {};\n", format_doc_comment(method["description"], "  "), name,
                         join_strings(types, " | "));
    };
    methods_ += format_member(call_types);
    downloads_ += format_member(download_types);
    uploads_ += format_member(upload_types);
    if (!signatures.empty()) signatures_ += std::format("  [{}, [{}]],\n", name, join_strings(signatures, ", "));
    if (method["returns_set"].is_true() && !call_types.empty()) set_methods_.push_back(name);
    if (method["read_only"].is_true() && (method["returns_set"].is_true() || !download_types.empty()))
      url_methods_.push_back(name);
    if (call_types.size() > 1) overloaded_methods_.push_back(name);
    if (!call_types.empty() && functions.front().is_typed) typed_methods_.push_back(name);
    const auto can_be_live = [](const Function& function) {
      return !function.is_download && function.capability["read_only"].is_true();
    };
    if (std::ranges::any_of(functions, can_be_live)) read_only_methods_.push_back(name);
  }

  [[nodiscard]] std::string format_declarations() const {
    return std::format(
        "/** Params and results of `call` and `batch`. */\nexport interface Methods {{\n{}}}\n\n"
        "/** Params of `download`. */\nexport interface Downloads {{\n{}}}\n\n"
        "/** Params and results of `upload`. */\nexport interface Uploads {{\n{}}}\n{}\n"
        "type TypedMethod ={};\n\ntype OverloadedMethod ={};\n\n"
        "type SetMethod ={};\n\ntype UrlMethod ={};\n\ntype ReadOnlyMethod ={};\n\n"
        "{}const SIGNATURES = new Map<string, readonly Signature[]>([\n{}]);\n",
        methods_, downloads_, uploads_, converter_.format_declarations(), format_literal_union(typed_methods_),
        format_literal_union(overloaded_methods_), format_literal_union(set_methods_),
        format_literal_union(url_methods_), format_literal_union(read_only_methods_), layouts_.get_declarations(),
        signatures_);
  }

 private:
  std::string format_function_type(const Function& function, bool is_overloaded) {
    const std::string indent = "    ";
    const SchemaSource params_source = function.is_typed ? SchemaSource::catalog_params : SchemaSource::comment_block;
    std::string members = is_overloaded ? format_doc_comment(function.capability["description"], indent) : "";
    members += std::format("{}params: {};\n", indent, converter_.convert_root(function.params, params_source, indent));
    if (!function.is_download) {
      const View fallback =
          View::from_trusted(function.capability["returns_set"].is_true() ? R"({"type":"array"})" : "{}");
      const SchemaSource source =
          function.has_derived_result ? SchemaSource::catalog_result : SchemaSource::comment_block;
      members += std::format("{}result: {};\n", indent,
                             converter_.convert_root(function.result ? function.result : fallback, source, indent));
    }
    return std::format("{{\n{}  }}", members);
  }

  /// Returns the runtime's `Signature`, or nullopt if the runtime has nothing to convert for the function.
  std::optional<std::string> format_signature(const Function& function, bool is_overloaded) {
    std::vector<std::string> members;
    const auto add_layout = [&](std::string_view member, View schema) {
      const std::string layout = layouts_.convert_root(schema);
      if (!layout.empty()) members.push_back(std::format("{}: {}", member, layout));
    };
    const auto add_names = [&](std::string_view member, bool (*predicate)(View)) {
      const std::string names = format_argument_names(function.params, predicate);
      if (!names.empty()) members.push_back(std::format("{}: [{}]", member, names));
    };
    if (function.is_typed) {
      members.emplace_back("isTyped: true");
      add_layout("params", function.params);
      add_names("jsonNames", is_json_argument);
      add_names("jsonArrayNames", is_json_array_argument);
      add_names("fileNames", is_file_argument);
    }
    if (function.has_derived_result) add_layout("result", function.result);
    if (is_overloaded) {
      members.push_back("names: " + format_literal(function.capability["arguments"].minify()));
      if (const View required = function.params["required"]) {
        members.push_back("required: " + format_literal(required.minify()));
      }
    }
    if (members.empty()) return std::nullopt;
    return std::format("{{ {} }}", join_strings(members, ", "));
  }

  SchemaConverter converter_;
  NumberLayoutGenerator layouts_;
  std::string methods_;
  std::string downloads_;
  std::string uploads_;
  std::string signatures_;
  std::vector<std::string> typed_methods_;
  std::vector<std::string> overloaded_methods_;
  std::vector<std::string> set_methods_;
  /// The read-only methods that return files or a set.
  std::vector<std::string> url_methods_;
  std::vector<std::string> read_only_methods_;
};

}  // namespace

std::string generate_declarations(View capabilities, std::string_view runtime) {
  DeclarationGenerator generator(assign_type_names(list_named_types(capabilities), runtime));
  for (const View method : capabilities.get_elements()) generator.add_method(method);
  return generator.format_declarations();
}

}  // namespace spindle::cli::typescript
