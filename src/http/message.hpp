#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "async/cancellation.hpp"
#include "async/task.hpp"
#include "base/result.hpp"
#include "base/time.hpp"

/// The request and response types, which are the same for every HTTP version.
namespace spindle::http {

struct Header {
  std::string_view name;
  std::string_view value;
};

/// Reads a request's body as it arrives. Unread bytes apply backpressure to the client.
class BodyReader {
 public:
  BodyReader() = default;
  BodyReader(const BodyReader&) = delete;
  BodyReader& operator=(const BodyReader&) = delete;
  virtual ~BodyReader() = default;

  /// Returns the next bytes, or an empty string at the end. The first call answers `Expect: 100-continue`. Fails if the
  /// body is malformed or too slow, or on `cancellation`, which the handler must request when the client disconnects.
  virtual async::Task<Result<std::string>> read(async::Cancellation& cancellation) = 0;
};

/// A request. Its views are valid until the handler returns. The target and the headers are valid UTF-8.
struct Request {
  std::string_view method;
  /// Percent-encoded.
  std::string_view path;
  std::string_view query;
  /// HTTP/2's `:authority` appears as Host, and its cookie fields are merged into one header.
  std::vector<Header> headers;
  std::string body;
  /// Replaces `body` if Handler::is_body_streamed returned true.
  BodyReader* body_reader = nullptr;
  /// The peer's IP address, without a port. IPv4-mapped addresses are formatted as IPv4.
  std::string_view peer_address;
  bool over_tls = false;

  /// Returns the first header with this name, compared case-insensitively.
  [[nodiscard]] std::optional<std::string_view> get_header(std::string_view name) const;
  /// Returns the first query parameter with this name, decoded.
  [[nodiscard]] std::optional<std::string> get_query_parameter(std::string_view name) const;
};

using BufferSequence = std::span<const std::string_view>;

enum class WriteResult : std::uint8_t { sent, stalled, closed };

/// Writes one response. Add headers, then call either `send`, or `begin`, `write` any number of times, and `end`. If
/// the handler returns between `begin` and `end`, the response is aborted. The body of a response to HEAD is discarded.
class ResponseWriter {
 public:
  static constexpr Duration default_stall_timeout = 30s;

  ResponseWriter() = default;
  ResponseWriter(const ResponseWriter&) = delete;
  ResponseWriter& operator=(const ResponseWriter&) = delete;
  virtual ~ResponseWriter() = default;

  /// Copies `name` and `value`. Control characters in `value` are replaced by spaces.
  virtual void add_header(std::string_view name, std::string_view value) = 0;

  /// Sends the complete response.
  virtual async::Task<WriteResult> send(int status, BufferSequence body) = 0;

  /// The headers are sent with the first `write` or `end`.
  virtual void begin(int status, std::optional<std::uint64_t> content_length) = 0;
  /// Completes when the socket has accepted `buffers`, which applies backpressure. If the client reads nothing for
  /// `stall_timeout`, aborts the response and returns `stalled`.
  virtual async::Task<WriteResult> write(BufferSequence buffers, Duration stall_timeout) = 0;
  /// Replaces the timeout of the pending `write`, measured from now.
  virtual void shorten_stall_timeout(Duration stall_timeout) = 0;
  virtual async::Task<WriteResult> end() = 0;

  /// Zero until `send` or `begin`.
  [[nodiscard]] virtual int get_status() const = 0;
  /// Requested when the client disconnects or resets the stream.
  virtual async::Cancellation& get_disconnect_token() = 0;
};

class Handler {
 public:
  Handler() = default;
  Handler(const Handler&) = delete;
  Handler& operator=(const Handler&) = delete;
  virtual ~Handler() = default;

  /// Whether `handle` is called right after the headers, and reads and limits the body itself.
  [[nodiscard]] virtual bool is_body_streamed(const Request& /*request*/) const { return false; }

  /// Called concurrently on all worker threads. If `request_error` is not null, the request is malformed or exceeds a
  /// limit, `request` may be incomplete, and the handler must send that error.
  virtual async::Task<> handle(Request& request, ResponseWriter& response, const Error* request_error) = 0;
};

}  // namespace spindle::http
