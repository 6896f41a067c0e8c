#include "api/mcp/schemas.hpp"

#include <algorithm>
#include <format>
#include <iterator>
#include <set>
#include <utility>

#include "base/text.hpp"
#include "base/url.hpp"
#include "json/distinct.hpp"
#include "json/writer.hpp"
#include "jsonschema/keywords.hpp"
#include "jsonschema/references.hpp"
#include "jsonschema/walker.hpp"

namespace spindle::api::mcp {
namespace {

using json::Kind;
using json::View;
using jsonschema::ReferenceResolver;
using jsonschema::ValueType;

constexpr int max_schema_depth = 64;
constexpr std::size_t max_reference_chain_length = 16;
constexpr std::size_t max_merged_schemas = 256;

enum class SchemaUsage : std::uint8_t { input, wrapped_input, output };

std::vector<View> get_type_names(View schema) {
  const View type = schema["type"];
  return type.is(Kind::array) ? type.get_elements() : std::vector{type};
}

bool lists_type(View schema, std::string_view name) {
  return std::ranges::any_of(get_type_names(schema), [name](View type) { return type.as_string() == name; });
}

/// Returns the name under which an input schema publishes `keyword` of `parent`, or "" to omit it.
std::string_view get_input_keyword(View parent, std::string_view keyword) {
  // References become JSON Pointers, identifiers would conflict between tools, "nullable" is rewritten, and
  // x-mcp-header declares a header check that is not implemented.
  static const auto omitted_keywords =
      text::split("$schema $id id $anchor $dynamicAnchor $dynamicRef $async nullable x-mcp-header", ' ');
  if (std::ranges::contains(omitted_keywords, keyword)) return "";
  if (keyword != "items" && keyword != "additionalItems" && keyword != "prefixItems") return keyword;
  const bool is_draft_7_tuple = parent["items"].is(Kind::array);
  if (keyword == "additionalItems") return is_draft_7_tuple ? "items" : "";
  if (keyword == "prefixItems") return is_draft_7_tuple ? "" : keyword;
  return is_draft_7_tuple ? "prefixItems" : keyword;
}

/// Like `get_input_keyword`. An output schema keeps only the keywords that every client evaluates as the gateway does.
/// Omitting the others must only widen the schema, so the keywords that depend on them are omitted too.
std::string_view get_output_keyword(View parent, std::string_view keyword) {
  static const auto independent_keywords = text::split(
      "type enum properties required $defs definitions title description default examples deprecated readOnly "
      "writeOnly",
      ' ');
  if (std::ranges::contains(independent_keywords, keyword)) return keyword;
  if (keyword == "additionalProperties") return parent["patternProperties"] ? "" : keyword;
  // A draft 7 client ignores "prefixItems", and would apply "items" to the whole array.
  if (keyword == "items") return parent["prefixItems"] || parent["items"].is(Kind::array) ? "" : keyword;
  if (keyword != "$ref" && keyword != "const" && !jsonschema::is_combinator(keyword)) return "";
  if (parent["nullable"].is_true()) return "";
  // Widened branches can overlap.
  if (keyword == "oneOf") return parent["anyOf"] ? "" : "anyOf";
  return keyword;
}

/// Writes a normalized copy of a schema, without its malformed keywords.
class SchemaSanitizer {
 public:
  SchemaSanitizer(View root, const ReferenceResolver& resolver, SchemaUsage usage, json::Writer& out)
      : root_(root), resolver_(resolver), usage_(usage), out_(out) {}

  [[nodiscard]] bool found_malformed_keyword() const { return found_malformed_keyword_; }

  void copy_schema(View schema, int depth) {
    out_.begin_object();
    if (schema.is(Kind::object) && depth < max_schema_depth) {
      bool has_items = false;
      for (const auto& [keyword, value] : json::get_distinct_members(schema))
        has_items |= copy_keyword(schema, keyword, value, depth) == "items";
      // Model APIs reject an array schema without "items".
      if (usage_ != SchemaUsage::output && !has_items && lists_type(schema, "array")) out_.key("items").raw("{}");
    } else if (schema.is(Kind::boolean)) {
      // Some clients do not support boolean schemas.
      if (!schema.is_true()) out_.key("not").raw("{}");
    } else {
      found_malformed_keyword_ = true;
      if (schema.is(Kind::string))
        out_.key(jsonschema::is_type_name(schema) ? "type" : "description").raw(schema.get_raw());
    }
    out_.end_object();
  }

  /// Returns the published name of `source_keyword`, or "" if it is omitted.
  std::string_view copy_keyword(View parent, std::string_view source_keyword, View value, int depth) {
    const std::string_view keyword = get_published_keyword(parent, source_keyword);
    if (keyword.empty()) return "";
    const ValueType type = jsonschema::get_value_type(keyword);
    if (!jsonschema::has_value_type(value, type)) {
      found_malformed_keyword_ = true;
      return "";
    }
    if (type == ValueType::reference) {
      copy_reference(value);
      return keyword;
    }
    out_.key(keyword);
    if (type == ValueType::schema && (value.is(Kind::object) || keyword == "items")) {
      copy_schema(value, depth + 1);
    } else if (type == ValueType::schema_array) {
      out_.begin_array();
      for (const View element : value.get_elements()) copy_schema(element, depth + 1);
      out_.end_array();
    } else if (type == ValueType::schema_map) {
      copy_schema_map(json::get_distinct_members(value), depth);
    } else if ((keyword == "type" || keyword == "enum") && parent["nullable"].is_true()) {
      copy_list_with(value, keyword == "type" ? R"("null")" : "null");
    } else {
      out_.raw(value.minify());
    }
    return keyword;
  }

  /// The first member of each name is copied.
  void copy_schema_map(const std::vector<json::Member>& members, int depth) {
    std::set<std::string_view> written_keys;
    out_.begin_object();
    for (const auto& [key, schema] : members) {
      if (!written_keys.insert(key).second) continue;
      out_.key(key);
      copy_schema(schema, depth + 1);
    }
    out_.end_object();
  }

 private:
  [[nodiscard]] std::string_view get_published_keyword(View parent, std::string_view keyword) const {
    return usage_ == SchemaUsage::output ? get_output_keyword(parent, keyword) : get_input_keyword(parent, keyword);
  }

  /// Writes an array of `values`, which is an array or one value, that includes `extra_element` once.
  void copy_list_with(View values, std::string_view extra_element) {
    out_.begin_array();
    for (const View value : values.is(Kind::array) ? values.get_elements() : std::vector{values}) {
      if (value.get_raw() != extra_element) out_.raw(value.minify());
    }
    out_.raw(extra_element).end_array();
  }

  void copy_reference(View reference) {
    const View target = resolver_.resolve(reference);
    if (!resolves_to_schema(target)) {
      found_malformed_keyword_ = true;
    } else if (const std::optional<std::string> pointer = get_published_pointer(target)) {
      const std::string prefix =
          usage_ == SchemaUsage::wrapped_input ? std::format("/properties/{}", wrapper_argument) : "";
      out_.key("$ref").string(std::format("#{}{}", prefix, *pointer));
    }
  }

  /// Follows a bounded chain of references, because it may be cyclic.
  [[nodiscard]] bool resolves_to_schema(View target) const {
    for (std::size_t length = 0; length < max_reference_chain_length && target["$ref"]; ++length) {
      target = resolver_.resolve(target["$ref"]);
    }
    return jsonschema::is_schema(target) && !target["$ref"];
  }

  /// Returns the JSON Pointer of `target` as a URI fragment, or nullopt if `target` is not copied as a schema.
  [[nodiscard]] std::optional<std::string> get_published_pointer(View target) const {
    const auto path = jsonschema::find_subschema_path(root_, target);
    if (!path) return std::nullopt;
    std::string pointer;
    View parent = root_;
    for (const auto& [source_keyword, key, schema] : *path) {
      const std::string_view keyword = get_published_keyword(std::exchange(parent, schema), source_keyword);
      const bool is_root_combinator =
          pointer.empty() && usage_ == SchemaUsage::input && jsonschema::is_combinator(keyword);
      if (keyword.empty() || is_root_combinator) return std::nullopt;
      pointer.append("/").append(keyword);
      if (key) pointer += "/" + percent_encode(jsonschema::escape_pointer_token(*key));
    }
    return pointer;
  }

  View root_;
  const ReferenceResolver& resolver_;
  SchemaUsage usage_;
  json::Writer& out_;
  bool found_malformed_keyword_ = false;
};

bool allows_objects(View schema) {
  return lists_type(schema, "object") || !std::ranges::all_of(get_type_names(schema), jsonschema::is_type_name);
}

/// A schema that applies to the params as a whole.
struct RootSchema {
  View schema;
  /// It is inside a branch of "anyOf" or "oneOf".
  bool is_alternative = false;
};

/// Returns `root` and the schemas that it reaches through `$ref` and combinators, in breadth-first order.
std::vector<RootSchema> get_root_schemas(View root, const ReferenceResolver& resolver) {
  std::vector<RootSchema> schemas{{root}};
  const auto add_schema = [&schemas](View schema, bool is_alternative) {
    if (schema && schemas.size() < max_merged_schemas) schemas.push_back({schema, is_alternative});
  };
  for (std::size_t index = 0; index < schemas.size(); ++index) {
    const auto [schema, is_alternative] = schemas[index];
    for (const auto& [keyword, value] : schema.get_members()) {
      if (keyword == "$ref") add_schema(resolver.resolve(value), is_alternative);
      if (!jsonschema::is_combinator(keyword)) continue;
      for (const View branch : value.get_elements()) add_schema(branch, is_alternative || keyword != "allOf");
    }
  }
  return schemas;
}

/// Model APIs reject a combinator or `$ref` at the root, and read only its own "properties". This writes the members
/// of one object schema that merges `schemas`.
void write_merged_root(const std::vector<RootSchema>& schemas, SchemaSanitizer& sanitizer, json::Writer& out) {
  std::vector<json::Member> properties;
  for (const RootSchema& root : schemas) {
    std::ranges::move(json::get_distinct_members(root.schema["properties"]), std::back_inserter(properties));
    if (!root.is_alternative && root.schema["additionalProperties"].get_raw() == "false" &&
        !root.schema["patternProperties"]) {
      // The schema rejects any property that only a later one declares.
      break;
    }
  }
  out.key("properties");
  sanitizer.copy_schema_map(properties, 0);

  std::vector<std::string> required;
  std::set<std::string> handled_keywords = {"type", "properties", "$ref", "allOf", "anyOf", "oneOf"};
  for (const auto& [schema, is_alternative] : schemas) {
    if (is_alternative) continue;
    for (const auto& [keyword, value] : json::get_distinct_members(schema)) {
      if (keyword == "required") {
        for (const View name : value.get_elements()) {
          if (name.is(Kind::string) && !std::ranges::contains(required, name.get_raw()))
            required.emplace_back(name.get_raw());
        }
      } else if (handled_keywords.insert(keyword).second) {
        sanitizer.copy_keyword(schema, keyword, value, 0);
      }
    }
    // References still point to the original location of nested definitions, and an object has no items.
    handled_keywords.insert({"$defs", "definitions", "items", "prefixItems", "additionalItems"});
  }
  if (required.empty()) return;
  out.key("required").begin_array();
  for (const std::string& name : required) out.raw(name);
  out.end_array();
}

}  // namespace

PublishedInput publish_input(View schema) {
  const ReferenceResolver resolver(schema);
  const std::vector<RootSchema> root_schemas = get_root_schemas(schema, resolver);
  const bool is_wrapped = std::ranges::any_of(
      root_schemas, [](const RootSchema& root) { return !root.is_alternative && !allows_objects(root.schema); });
  json::Writer out;
  SchemaSanitizer sanitizer(schema, resolver, is_wrapped ? SchemaUsage::wrapped_input : SchemaUsage::input, out);
  out.begin_object().key("type").string("object");
  if (is_wrapped) {
    out.key("properties").begin_object().key(wrapper_argument);
    sanitizer.copy_schema(schema, 1);
    out.end_object().key("required").begin_array().string(wrapper_argument).end_array();
  } else {
    write_merged_root(root_schemas, sanitizer, out);
  }
  return {out.end_object().take(), is_wrapped};
}

std::optional<std::string> publish_output(View schema) {
  if (!schema.is(Kind::object)) return std::nullopt;
  const ReferenceResolver resolver(schema);
  json::Writer out;
  SchemaSanitizer sanitizer(schema, resolver, SchemaUsage::output, out);
  sanitizer.copy_schema(schema, 0);
  return sanitizer.found_malformed_keyword() ? std::nullopt : std::optional(out.take());
}

}  // namespace spindle::api::mcp
