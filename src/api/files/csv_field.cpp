#include "api/files/csv_field.hpp"

#include <re2/re2.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <memory>

namespace spindle::api::file {
namespace {

bool is_negative_number(std::string_view text) {
  // from_chars would also accept -inf and -nan.
  if (text.size() < 2 || text[1] < '0' || text[1] > '9') return false;
  double number = 0;
  const char* const end = std::to_address(text.end());
  return std::from_chars(std::to_address(text.begin()), end, number).ptr == end;
}

/// Spreadsheets also split fields at a semicolon or a tab, depending on the locale.
bool needs_csv_quotes(char character) {
  return character == ',' || character == '"' || character == '\r' || character == '\n' || character == ';' ||
         character == '\t';
}

/// The characters after which an import that ignores the field's quotes starts a cell.
constexpr std::string_view cell_separators = ";\t\r\n";

/// Whether a formula in `line` could call a function, run a DDE command or refer to another workbook.
bool has_call_syntax(std::string_view line) {
  static const RE2 syntax(R"([\w.\x80-\xFF]\(|\|.*!|[\]\\].*!)", RE2::Latin1);
  return RE2::PartialMatch({line.data(), line.size()}, syntax);
}

/// After an operator, the field's closing quote would open a string, and a formula would continue in the next fields.
bool ends_with_operator(std::string_view line) {
  const std::size_t last = line.find_last_not_of(' ');
  return last != std::string_view::npos && std::string_view("+-*/^&=<>(,").contains(line[last]);
}

/// Inserts an apostrophe before each formula that follows one of `cell_separators`. Lists and phone numbers start with
/// a sign too, so a formula that does not start with `=` counts only if its line could make a call.
std::string escape_inner_formulas(std::string_view text) {
  std::string escaped;
  for (bool is_first_cell = true; !text.empty();) {
    const std::size_t line_size = std::min(text.find_first_of("\r\n"), text.size() - 1) + 1;
    std::string_view line = text.substr(0, line_size);
    text.remove_prefix(line_size);
    const bool can_call = has_call_syntax(line) || (text.empty() && ends_with_operator(line));
    for (; !line.empty(); is_first_cell = false) {
      const std::size_t separator = std::min(line.find_first_of(cell_separators), line.size());
      // The doubled quotes at the start of a cell are read as an empty string.
      const std::string_view content =
          line.substr(0, separator).substr(std::min(line.find_first_not_of(" \""), separator));
      const bool has_equals_sign = content.starts_with('=') || content.starts_with("\uFF1D");
      if (!is_first_cell && (has_equals_sign || (can_call && is_formula(content)))) escaped += '\'';
      escaped += line.substr(0, separator + 1);
      line.remove_prefix(std::min(separator + 1, line.size()));
    }
  }
  return escaped;
}

}  // namespace

bool is_formula(std::string_view text) {
  // Spreadsheets in East Asian locales accept the full-width forms of = + - @.
  constexpr auto full_width_signs = std::to_array<std::string_view>({"\uFF1D", "\uFF0B", "\uFF0D", "\uFF20"});
  // An import can trim leading spaces.
  text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
  if (text.empty()) return false;
  switch (text.front()) {
    case '=':
    case '+':
    case '@':
    case '\t':
    case '\r':
    case '\n': return true;
    case '-': return !is_negative_number(text);
    case '\xEF': return std::ranges::contains(full_width_signs, text.substr(0, 3));
    default: return false;
  }
}

void append_csv_field(std::string& out, std::string_view text, bool needs_apostrophe) {
  const bool is_quoted = text.empty() || std::ranges::any_of(text, needs_csv_quotes);
  std::string escaped;
  if (is_quoted && std::ranges::any_of(cell_separators, [&](char separator) { return text.contains(separator); })) {
    escaped = escape_inner_formulas(text);
    text = escaped;
  }
  if (is_quoted) out += '"';
  if (needs_apostrophe) out += '\'';
  for (std::size_t quote = 0; is_quoted && (quote = text.find('"')) != std::string_view::npos;) {
    out.append(text.substr(0, quote + 1)).append(1, '"');
    text.remove_prefix(quote + 1);
  }
  out += text;
  if (is_quoted) out += '"';
}

}  // namespace spindle::api::file
