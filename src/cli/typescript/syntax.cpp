#include "cli/typescript/syntax.hpp"

#include <format>
#include <ranges>

#include "base/text.hpp"
#include "json/writer.hpp"

namespace spindle::cli::typescript {

std::string format_literal(std::string_view json) {
  // U+2028 and U+2029 are line terminators in JavaScript.
  return text::replace_all(text::replace_all(json, "\u2028", "\\u2028"), "\u2029", "\\u2029");
}

std::string format_string_literal(std::string_view text) { return format_literal(json::quote(text)); }

std::string format_doc_comment(json::View description, const std::string& indent) {
  const std::string comment = text::replace_all(description.as_string().value_or(""), "*/", "*\\/");
  if (comment.empty()) return {};
  // tsc reads a directive such as `@ts-expect-error` only from a comment's last line, so text with `@` is never on it.
  if (comment.find_first_of("\n@") == std::string::npos) return std::format("{}/** {} */\n", indent, comment);
  const std::string line_prefix = "\n" + indent + " * ";
  return std::format("{}/**{}{}\n{} */\n", indent, line_prefix, text::replace_all(comment, "\n", line_prefix), indent);
}

std::string join_strings(const std::vector<std::string>& parts, std::string_view separator) {
  return parts | std::views::join_with(separator) | std::ranges::to<std::string>();
}

}  // namespace spindle::cli::typescript
