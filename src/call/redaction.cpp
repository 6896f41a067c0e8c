#include "call/redaction.hpp"

#include <algorithm>
#include <array>
#include <set>
#include <unordered_set>
#include <vector>

#include "base/text.hpp"
#include "call/message_words.hpp"
#include "json/view.hpp"

namespace spindle::call {
namespace {

/// These two bound the cost of comparing a message with the caller's values.
constexpr std::size_t max_message_bytes = 400;
constexpr std::size_t max_compared_bytes = 16'384;
/// A shorter word is redacted only if it equals one of the caller's.
constexpr std::size_t min_partial_match_size = 4;
constexpr std::size_t min_redacted_digit_count = 3;
constexpr std::string_view omitted_message = "The message is omitted, because it may contain the caller's values";

/// PostgreSQL's own messages with these SQLSTATEs contain at most the names of objects.
constexpr auto value_free_sqlstates =
    std::to_array<std::string_view>({"08", "22001", "22012", "23", "25", "40", "42501", "53", "54001", "55P03", "57"});

bool is_word_character(char character) {
  return (character >= '0' && character <= '9') || (character >= 'a' && character <= 'z') ||
         (character >= 'A' && character <= 'Z') || static_cast<unsigned char>(character) >= 0x80;
}

/// Removes and returns the longest prefix that consists only of word characters, or only of others.
std::string_view take_token(std::string_view& text) {
  const bool is_word = is_word_character(text.front());
  const std::string_view token(text.begin(), std::ranges::find_if(text, [&](char character) {
                                 return is_word_character(character) != is_word;
                               }));
  text.remove_prefix(token.size());
  return token;
}

/// The words of a caller's values, in lower case.
class CallerWords {
 public:
  void add_text(std::string_view text) {
    std::string previous_word;
    while (!text.empty()) {
      const std::string_view token = take_token(text);
      if (!is_word_character(token.front())) continue;
      std::string word = text::to_lower(token);
      words_.insert(word);
      if (!previous_word.empty()) word_pairs_.emplace(previous_word, word);
      previous_word = std::move(word);
    }
  }

  void add_value(std::string_view value) {
    add_text(value);
    whole_values_.insert(text::to_lower(text::trim(value)));
  }

  /// Adds the strings with their escapes decoded, and everything else as it is.
  void add_json(std::string_view json) {
    for (std::size_t start = json.find('"'); start != std::string_view::npos; start = json.find('"')) {
      std::size_t end = start + 1;
      while (end < json.size() && json[end] != '"') end += json[end] == '\\' ? 2 : 1;
      if (end >= json.size()) break;
      const std::string_view literal = json.substr(start, end + 1 - start);
      add_unquoted_values(json.substr(0, start));
      json.remove_prefix(end + 1);
      const std::string decoded = json::View::from_trusted(literal).as_string().value_or(std::string(literal));
      const bool is_member_name = text::trim(json).starts_with(':');
      is_member_name ? add_text(decoded) : add_value(decoded);
    }
    add_unquoted_values(json);
  }

  void add_member_values(std::string_view json_object) {
    for (const json::Member& member : json::View::from_trusted(json_object).get_members())
      add_json(member.value.get_raw());
  }

  /// Omits the names of the top-level members.
  void add_arguments(std::string_view params) {
    if (!json::View::from_trusted(params).is(json::Kind::object)) add_json(params);
    add_member_values(params);
  }

  /// The arguments of these two are in lower case.
  [[nodiscard]] bool is_whole_value(const std::string& word) const { return whole_values_.contains(word); }
  [[nodiscard]] bool has_word_pair(const std::string& first, const std::string& second) const {
    return word_pairs_.contains({first, second});
  }

  /// A function can change a value before it reaches a message, so parts count too, and so does any long number.
  [[nodiscard]] bool may_contain(std::string_view word) const {
    const std::string lowered = text::to_lower(word);
    const auto digit_count =
        std::ranges::count_if(word, [](char character) { return character >= '0' && character <= '9'; });
    if (words_.contains(lowered) || std::cmp_greater_equal(digit_count, min_redacted_digit_count)) return true;
    return lowered.size() >= min_partial_match_size && std::ranges::any_of(words_, [&](const std::string& other) {
             return other.contains(lowered) || (other.size() >= min_partial_match_size && lowered.contains(other));
           });
  }

 private:
  void add_unquoted_values(std::string_view json) {
    while (!json.empty()) {
      if (const std::string_view token = take_token(json); is_word_character(token.front())) add_value(token);
    }
  }

  std::unordered_set<std::string> words_;
  std::unordered_set<std::string> whole_values_;
  /// The words that are adjacent in one value.
  std::set<std::pair<std::string, std::string>> word_pairs_;
};

/// The value can itself contain quotes, so everything between the first and the last one goes.
std::string redact_quoted_text(std::string message) {
  const std::size_t first = message.find('"');
  const std::size_t last = message.rfind('"');
  if (first != last) message.replace(first + 1, last - first - 1, "?");
  return message;
}

/// A word of a message, and its surroundings. The words are in lower case.
struct WordContext {
  std::string previous_word;
  std::string_view separator_before;
  std::string word;
  std::string_view separator_after;
  std::string next_word;
};

/// Whether the word is part of the message's own sentence, even if one of the caller's values contains it too.
/// PostgreSQL puts a value in quotes or after a colon, but a function can put one anywhere.
bool is_fixed_text(const WordContext& context, const CallerWords& words, bool is_from_function) {
  const auto& [previous_word, before, word, after, next_word] = context;
  // The quotation marks of other languages are not ASCII, and can have spaces inside.
  const bool follows_ascii = previous_word.empty() || static_cast<unsigned char>(previous_word.back()) < 0x80;
  const bool is_delimited = follows_ascii && (before.empty() || before.ends_with(' ')) && !before.contains(':') &&
                            !before.contains('=') && (after.size() != 1 || next_word.empty() || after == " ");
  return is_delimited && is_message_word(word, previous_word) && !words.has_word_pair(previous_word, word) &&
         !words.has_word_pair(word, next_word) && !(is_from_function && words.is_whole_value(word));
}

std::string redact_words(std::string_view message, const CallerWords& words, bool is_from_function) {
  std::string result;
  WordContext context;
  for (std::string_view rest = message; !rest.empty() && result.size() < max_message_bytes;) {
    const std::string_view token = take_token(rest);
    if (!is_word_character(token.front())) {
      context.separator_before = token;
      result += token.size() > max_message_bytes ? "?" : token;
      continue;
    }
    std::string_view lookahead = rest;
    context.previous_word = std::exchange(context.word, text::to_lower(token));
    context.separator_after = lookahead.empty() ? "" : take_token(lookahead);
    context.next_word = lookahead.empty() ? "" : text::to_lower(take_token(lookahead));
    const bool is_redacted = token.size() > max_message_bytes ||
                             (words.may_contain(token) && !is_fixed_text(context, words, is_from_function));
    result += is_redacted ? "?" : token;
  }
  return result;
}

}  // namespace

std::string redact_message(const pg::Diagnostic& diagnostic, const Call& call, std::string_view claims,
                           std::string_view headers, bool is_typed) {
  const bool is_raised =
      diagnostic.source_function.starts_with("exec_stmt_") || diagnostic.source_function.starts_with("PLy");
  const bool is_value_free = std::ranges::any_of(
      value_free_sqlstates, [&](std::string_view prefix) { return diagnostic.sqlstate.starts_with(prefix); });
  // An error without a SQLSTATE is libpq's.
  if (diagnostic.sqlstate.empty() || (is_value_free && !is_raised)) return diagnostic.message;

  std::size_t value_bytes = call.params.size() + claims.size() + headers.size();
  for (const LocalSetting& setting : call.settings) value_bytes += setting.value.size();
  for (const UploadArgument& upload : call.uploads) value_bytes += upload.binary_value.size();
  value_bytes += call.webhook_request.value_or("").size();
  if (value_bytes > max_compared_bytes) return std::string(omitted_message);

  CallerWords words;
  is_typed ? words.add_arguments(call.params) : words.add_json(call.params);
  words.add_member_values(claims);
  words.add_member_values(headers);
  for (const LocalSetting& setting : call.settings) words.add_json(setting.value);
  for (const UploadArgument& upload : call.uploads) words.add_text(upload.binary_value);
  words.add_text(call.webhook_request.value_or(""));
  words.add_value(call.idempotency_key.value_or(""));

  const std::string message =
      diagnostic.sqlstate.starts_with("22") ? redact_quoted_text(diagnostic.message) : diagnostic.message;
  // Other procedural languages raise errors of these classes.
  const bool is_from_function = is_raised || diagnostic.sqlstate.starts_with("P0") ||
                                diagnostic.sqlstate.starts_with("38") || diagnostic.sqlstate.starts_with("XX");
  return redact_words(message, words, is_from_function);
}

std::string redact_params(std::string_view message, std::string_view params) {
  if (params.size() > max_compared_bytes) return std::string(omitted_message);
  CallerWords words;
  words.add_arguments(params);
  return redact_words(message, words, false);
}

}  // namespace spindle::call
