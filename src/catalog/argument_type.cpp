#include "catalog/argument_type.hpp"

#include <algorithm>
#include <array>
#include <format>
#include <ranges>
#include <utility>

namespace spindle::catalog {
namespace {

using NamedKind = std::pair<std::string_view, TypeKind>;

constexpr auto built_in_kinds = std::to_array<NamedKind>({
    {"bool", TypeKind::boolean},
    {"int2", TypeKind::integer},
    {"int4", TypeKind::integer},
    {"int8", TypeKind::integer},
    {"oid", TypeKind::oid},
    {"xid", TypeKind::xid},
    {"cid", TypeKind::xid},
    {"xid8", TypeKind::xid8},
    {"numeric", TypeKind::numeric},
    {"float4", TypeKind::floating_point},
    {"float8", TypeKind::floating_point},
    {"money", TypeKind::money},
    {"json", TypeKind::json},
    {"jsonb", TypeKind::json},
    {"bpchar", TypeKind::bounded_text},
    {"varchar", TypeKind::bounded_text},
    {"name", TypeKind::name},
    {"char", TypeKind::single_byte},
    {"date", TypeKind::date},
    {"time", TypeKind::time},
    {"timetz", TypeKind::time_with_zone},
    {"timestamp", TypeKind::timestamp},
    {"timestamptz", TypeKind::timestamp_with_zone},
    {"interval", TypeKind::interval},
});

char get_first_character(json::View value, char fallback) {
  const std::string text = value.as_string().value_or("");
  return text.empty() ? fallback : text.front();
}

std::string summarize_labels(const std::vector<json::View>& labels) {
  constexpr std::size_t max_listed_labels = 20;
  std::string summary;
  for (const json::View label : labels | std::views::take(max_listed_labels)) {
    if (!summary.empty()) summary += ", ";
    summary += label.get_raw();
  }
  if (labels.size() > max_listed_labels) summary += std::format(" and {} more", labels.size() - max_listed_labels);
  return summary;
}

}  // namespace

ArgumentType ArgumentType::parse(json::View description, json::View enum_labels) {
  ArgumentType type;
  type.name = description["name"].as_string().value_or("");
  if (const json::View fields = description["fields"]) {
    type.kind = TypeKind::composite;
    for (const auto& [name, field] : fields.get_members())
      type.children.emplace_back(parse(field, enum_labels)).field_name = name;
    type.fields_guard = std::format("pgarachne.has_columns('{}', '{}')", description["relation"].get_raw(),
                                    description["columns_hash"].get_raw());
  } else if (const json::View element = description["element"]) {
    type.kind = TypeKind::array;
    type.children.push_back(parse(element, enum_labels));
    type.separator = get_first_character(description["delimiter"], ',');
  } else if (const json::View subtype = description["subtype"]) {
    type.kind = TypeKind::range;
    type.children.push_back(parse(subtype, enum_labels));
  } else if (const json::View label_array = enum_labels[type.name]) {
    const std::vector<json::View> labels = label_array.get_elements();
    for (const json::View label : labels) type.labels.insert(label.as_string().value_or(""));
    type.label_summary = summarize_labels(labels);
  } else {
    const std::string built_in = description["built_in"].as_string().value_or("");
    const auto* const found = std::ranges::find(built_in_kinds, std::string_view(built_in), &NamedKind::first);
    if (found != built_in_kinds.end()) type.kind = found->second;
    type.modifier = description["modifier"].as_integer().value_or(-1);
    type.separator = get_first_character(description["decimal_point"], '.');
  }
  return type;
}

}  // namespace spindle::catalog
