#include "api/uploads/multipart.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "api/jsonrpc/request.hpp"
#include "base/text.hpp"
#include "base/url.hpp"
#include "http/headers/parameters.hpp"

namespace spindle::api::upload {
namespace {

std::unexpected<Error> reject_form(std::string_view reason) {
  return std::unexpected(jsonrpc::make_invalid_request_error(reason));
}

/// Undoes the three escapes that the HTML standard prescribes for the names of fields and files.
std::string decode_form_name(std::string_view encoded) {
  using Escape = std::pair<std::string_view, char>;
  constexpr auto escapes = std::to_array<Escape>({{"%22", '"'}, {"%0D", '\r'}, {"%0A", '\n'}});
  std::string name;
  while (!encoded.empty()) {
    const auto* const escape = std::ranges::find(escapes, encoded.substr(0, 3), &Escape::first);
    name += escape == escapes.end() ? encoded.front() : escape->second;
    encoded.remove_prefix(escape == escapes.end() ? 1 : escape->first.size());
  }
  return text::replace_invalid_utf8(name);
}

/// Decodes `UTF-8'language'percent-encoded` (RFC 8187).
std::optional<std::string> decode_extended_value(std::string_view value) {
  const auto parts = text::split(value, '\'');
  if (parts.size() < 3 || !text::equal_ignoring_case(parts[0], "utf-8")) return std::nullopt;
  return percent_decode(value.substr(parts[0].size() + parts[1].size() + 2));
}

bool is_identity_encoding(std::string_view encoding) {
  const std::string name = text::to_lower(encoding);
  return name == "binary" || name == "8bit" || name == "7bit";
}

Result<PartHeaders> parse_header_lines(std::string_view lines) {
  if (lines.contains('\0')) return reject_form("the headers of a multipart part contain a NUL byte");
  PartHeaders headers;
  for (const std::string_view line : text::split(lines, '\n')) {
    const std::size_t colon = line.find(':');
    if (colon == std::string_view::npos) continue;
    const std::string name = text::to_lower(line.substr(0, colon));
    const std::string_view value = text::trim(line.substr(colon + 1));
    if (name == "content-disposition") {
      if (Status status = headers.set_disposition(value); !status) return std::unexpected(std::move(status.error()));
    } else if (name == "content-type") {
      headers.media_type = text::replace_invalid_utf8(value);
    } else if (name == "content-transfer-encoding" && !is_identity_encoding(value)) {
      return reject_form("the Content-Transfer-Encoding of a multipart part must be binary, 8bit or 7bit");
    }
  }
  if (!headers.name) return reject_form("each multipart part needs a Content-Disposition header with a name");
  return headers;
}

}  // namespace

Status PartHeaders::set_disposition(std::string_view header) {
  const auto disposition = http::ParameterizedValue::parse(header);
  if (!disposition) return reject_form("a Content-Disposition header has unbalanced quotes");
  name = disposition->find_parameter("name").transform(decode_form_name);
  filename = disposition->find_parameter("filename*").and_then(decode_extended_value);
  if (!filename) filename = disposition->find_parameter("filename").transform(decode_form_name);
  return {};
}

MultipartParser::MultipartParser(std::string_view boundary, PartSink& sink)
    : sink_(sink), delimiter_(text::concat({"\r\n--", boundary})) {}

Status MultipartParser::parse(std::string_view bytes) {
  std::string_view input = unparsed_.empty() ? bytes : unparsed_.append(bytes);
  while (state_ != State::epilogue) {
    const State previous_state = state_;
    if (Status status = state_ == State::headers ? parse_headers(input) : parse_content(input); !status) return status;
    if (state_ == previous_state) break;
  }
  // A new string, so that a waiting upload does not keep the capacity of a whole chunk.
  std::string(state_ == State::epilogue ? "" : input).swap(unparsed_);
  return {};
}

Status MultipartParser::finish() const {
  if (state_ == State::epilogue) return {};
  return reject_form("the multipart body ends before its closing boundary, or its line breaks are not CRLF");
}

Status MultipartParser::parse_content(std::string_view& input) {
  const std::size_t delimiter_index = input.find(delimiter_);
  const bool has_delimiter = delimiter_index != std::string_view::npos;
  // Without a delimiter, the end of the input can be the start of one.
  const std::size_t tail_index = input.size() - std::min(input.size(), delimiter_.size() - 1);
  const std::string_view content = input.substr(0, has_delimiter ? delimiter_index : input.find('\r', tail_index));
  input.remove_prefix(content.size());
  const bool is_in_part = state_ == State::content;
  if (is_in_part && !content.empty()) {
    if (Status status = sink_.add_content(content); !status) return status;
  }
  if (!has_delimiter) return {};
  input.remove_prefix(delimiter_.size());
  state_ = State::headers;
  return is_in_part ? sink_.end_part() : Status{};
}

/// `input` starts right after a delimiter, with the rest of its line.
Status MultipartParser::parse_headers(std::string_view& input) {
  if (input.starts_with("--")) {
    state_ = State::epilogue;
    return {};
  }
  constexpr std::string_view terminator = "\r\n\r\n";
  const std::size_t size = input.substr(0, max_header_bytes).find(terminator);
  if (size == std::string_view::npos) {
    if (input.size() < max_header_bytes) return {};
    return std::unexpected(make_limit_error("The header section of a part", "the limit in bytes", max_header_bytes));
  }
  if (!text::trim(input.substr(0, input.find("\r\n"))).empty())
    return reject_form("a multipart boundary is followed by other text on its line");
  if (++part_count_ > max_parts)
    return std::unexpected(make_limit_error("The number of parts", "the limit", max_parts));
  auto headers = parse_header_lines(input.substr(0, size));
  if (!headers) return std::unexpected(std::move(headers.error()));
  input.remove_prefix(size + terminator.size());
  state_ = State::content;
  return sink_.begin_part(std::move(*headers));
}

}  // namespace spindle::api::upload
