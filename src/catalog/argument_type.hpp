#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include "json/view.hpp"

namespace spindle::catalog {

/// How a JSON value becomes a type's text form, and how PostgreSQL's input function could lose a part of that text.
enum class TypeKind : std::uint8_t {
  /// Any type that takes a JSON string unchanged, such as an enum or an extension's type.
  text_form,
  boolean,
  integer,
  oid,
  /// `xid` and `cid`.
  xid,
  xid8,
  numeric,
  floating_point,
  money,
  json,
  /// `character` and `character varying`.
  bounded_text,
  name,
  /// `"char"`.
  single_byte,
  date,
  time,
  time_with_zone,
  timestamp,
  timestamp_with_zone,
  interval,
  range,
  array,
  composite,
};

/// An argument's type, or a part of it, with domains resolved to their base types.
struct ArgumentType {
  /// `description` is the result of `pgarachne.describe_type`, and `enum_labels` of `pgarachne.describe_enum_labels`.
  static ArgumentType parse(json::View description, json::View enum_labels);

  TypeKind kind = TypeKind::text_form;
  /// As declared in SQL, such as `numeric(5,2)` or a domain's name.
  std::string name;
  /// PostgreSQL's type modifier, or -1. For money, the number of fraction digits.
  std::int64_t modifier = -1;
  /// An array's element delimiter, or money's decimal point.
  char separator = ',';
  /// A composite's fields in order, an array's element type, or a range's subtype.
  std::vector<ArgumentType> children;
  /// Set on the children of a composite.
  std::string field_name;
  /// For a composite: an SQL condition that holds while the type has exactly the fields in `children`.
  std::string fields_guard;
  /// Empty unless the type is an enum.
  std::set<std::string> labels;
  /// An enum's first labels, in order and quoted, for an error message.
  std::string label_summary;
};

}  // namespace spindle::catalog
