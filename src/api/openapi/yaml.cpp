#include "api/openapi/yaml.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <format>
#include <ranges>
#include <span>
#include <vector>

#include "base/text.hpp"
#include "json/tokenizer.hpp"
#include "json/writer.hpp"

namespace spindle::api {
namespace {

/// YAML limits a key without the `?` indicator to 1024 characters.
constexpr std::size_t max_implicit_key_bytes = 1000;

/// True if `text` has only letters, and no YAML version parses it as a boolean or null.
bool can_be_unquoted(std::string_view text) {
  constexpr auto reserved =
      std::to_array<std::string_view>({"y", "n", "yes", "no", "on", "off", "true", "false", "null"});
  constexpr std::size_t max_reserved_length = 5;
  const auto is_letter = [](char byte) { return (byte >= 'a' && byte <= 'z') || (byte >= 'A' && byte <= 'Z'); };
  return !text.empty() && std::ranges::all_of(text, is_letter) &&
         (text.size() > max_reserved_length || !std::ranges::contains(reserved, text::to_lower(text)));
}

/// True for the characters that JSON allows in a string, and that YAML 1.1 forbids or treats as line breaks.
bool needs_yaml_escape(std::int32_t code_point) {
  constexpr auto others = std::to_array<std::int32_t>({0x2028, 0x2029, 0xFEFF, 0xFFFE, 0xFFFF});
  return (code_point >= 0x7F && code_point <= 0x9F) || std::ranges::contains(others, code_point);
}

/// Appends the JSON string `token` as a YAML scalar. Equal strings get equal scalars, however they were escaped.
void append_yaml_string(std::string& out, std::string_view token) {
  const auto is_plain_ascii = [](unsigned char byte) { return byte < 0x7F && byte != '\\'; };
  if (std::ranges::all_of(token, is_plain_ascii)) {
    const std::string_view content = token.substr(1, token.size() - 2);
    out += can_be_unquoted(content) ? content : token;
    return;
  }
  const std::string content = json::View::from_trusted(token).as_string().value_or("");
  if (can_be_unquoted(content)) {
    out += content;
    return;
  }
  // json::quote returns valid UTF-8, and its escape sequences are also YAML's.
  const std::string quoted = json::quote(content);
  const std::vector<utf8proc_uint8_t> bytes(quoted.begin(), quoted.end());
  for (std::size_t offset = 0; offset < bytes.size();) {
    utf8proc_int32_t code_point = 0;
    const auto length = static_cast<std::size_t>(utf8proc_iterate(&bytes[offset], -1, &code_point));
    if (needs_yaml_escape(code_point)) {
      out += std::format("\\u{:04x}", code_point);
    } else {
      out.append(quoted, offset, length);
    }
    offset += length;
  }
}

/// YAML 1.1 reads a number with an exponent as a string, unless it has a decimal point and the exponent has a sign.
void append_yaml_number(std::string& out, std::string_view token) {
  const std::string_view mantissa = token.substr(0, token.find_first_of("eE"));
  out += mantissa;
  if (mantissa.size() == token.size()) return;
  const std::string_view exponent = token.substr(mantissa.size() + 1);
  out += mantissa.contains('.') ? "e" : ".0e";
  if (!exponent.starts_with('-') && !exponent.starts_with('+')) out += '+';
  out += exponent;
}

/// Converts in one pass over the JSON text. Most scalars are copied, which is why no YAML library is used: an emitter
/// analyzes and escapes each one, and takes several times as long as building the document.
class YamlConverter {
 public:
  explicit YamlConverter(std::string_view document) : tokenizer_(document) { out_.reserve(document.size() * 2); }

  std::string convert() && {
    write_value(0, false);
    out_ += '\n';
    return std::move(out_);
  }

 private:
  /// The position of a mapping's entry in `out_`.
  struct Entry {
    std::size_t offset = 0;
    std::size_t key_size = 0;
  };

  void start_line(std::size_t indent) {
    out_ += '\n';
    out_.append(indent, ' ');
  }

  void write_value(std::size_t indent, bool follows_key) {
    const std::string_view token = tokenizer_.next_token();
    const bool is_object = token == "{";
    const bool is_container = is_object || token == "[";
    if (is_container && !tokenizer_.consume_punctuation(is_object ? '}' : ']')) {
      if (follows_key) start_line(indent);
      return is_object ? write_mapping(indent) : write_sequence(indent);
    }
    if (follows_key) out_ += ' ';
    if (is_container) {
      out_ += is_object ? "{}" : "[]";
    } else if (token.starts_with('"')) {
      append_yaml_string(out_, token);
    } else if (token == "true" || token == "false" || token == "null") {
      out_ += token == "null" ? "~" : token;
    } else {
      append_yaml_number(out_, token);
    }
  }

  void write_sequence(std::size_t indent) {
    while (true) {
      out_ += "- ";
      write_value(indent + 2, false);
      if (tokenizer_.next_token() != ",") return;
      start_line(indent);
    }
  }

  void write_mapping(std::size_t indent) {
    const std::size_t first_index = open_entries_.size();
    while (true) {
      write_key(indent);
      tokenizer_.consume_punctuation(':');
      write_value(indent + 2, true);
      if (tokenizer_.next_token() != ",") break;
      start_line(indent);
    }
    erase_overridden_entries(std::span(open_entries_).subspan(first_index));
    open_entries_.resize(first_index);
  }

  void write_key(std::size_t indent) {
    const std::size_t offset = out_.size();
    append_yaml_string(out_, tokenizer_.next_token());
    if (out_.size() - offset > max_implicit_key_bytes) {
      out_.insert(offset, "? ");
      start_line(indent);
    }
    open_entries_.push_back({offset, out_.size() - offset});
    out_ += ':';
  }

  /// YAML forbids duplicate keys, so only the last entry of each key stays, as in jsonb.
  void erase_overridden_entries(std::span<const Entry> entries) {
    const auto get_key = [&](std::size_t index) {
      return std::string_view(out_).substr(entries[index].offset, entries[index].key_size);
    };
    sorted_indexes_.assign_range(std::views::iota(std::size_t{0}, entries.size()));
    std::ranges::sort(sorted_indexes_, {}, [&](std::size_t index) { return std::pair(get_key(index), index); });
    std::vector<std::size_t> overridden_indexes;
    for (const auto& [index, next_index] : std::views::pairwise(sorted_indexes_)) {
      if (get_key(index) == get_key(next_index)) overridden_indexes.push_back(index);
    }
    std::ranges::sort(overridden_indexes, std::greater{});
    for (const std::size_t index : overridden_indexes)
      out_.erase(entries[index].offset, entries[index + 1].offset - entries[index].offset);
  }

  json::Tokenizer tokenizer_;
  std::string out_;
  /// The entries of the mappings that are being written, outermost first.
  std::vector<Entry> open_entries_;
  /// A buffer that all mappings share.
  std::vector<std::size_t> sorted_indexes_;
};

}  // namespace

std::string to_yaml(json::View document) { return YamlConverter(document.get_raw()).convert(); }

}  // namespace spindle::api
