#pragma once

#include <string>
#include <string_view>

namespace spindle::api::file {

/// Whether a spreadsheet could evaluate a cell with `text`. A negative number is not a formula.
bool is_formula(std::string_view text);

/// Appends `text` as a field of RFC 4180, after an apostrophe if `needs_apostrophe`. The empty string is quoted, which
/// distinguishes it from NULL. A formula after a semicolon, a tab or a line break gets an apostrophe too.
void append_csv_field(std::string& out, std::string_view text, bool needs_apostrophe);

}  // namespace spindle::api::file
