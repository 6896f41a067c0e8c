#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/result.hpp"
#include "base/time.hpp"

namespace spindle::http {

struct ClientReply {
  int status = 0;
  /// The lowercase media type, without parameters: "application/json".
  std::string content_type;
  /// By lowercase name. A repeated header has its last value.
  std::map<std::string, std::string> headers;
  /// The chunks that `on_chunk` did not consume.
  std::string body;
};

struct ClientRequest {
  std::string method = "GET";
  /// http or https.
  std::string url;
  std::vector<std::pair<std::string, std::string>> headers;
  std::string body;
  /// Covers the entire request; 0 disables it. The connect timeout is always 10 seconds.
  Duration timeout = 30s;
  /// The maximum size of `ClientReply::body`.
  std::size_t max_reply_bytes = std::size_t{64} << 20U;
  /// Called for each body chunk, once the status and content type are known. Returns true to consume the chunk, or
  /// false to append it to `ClientReply::body`.
  std::function<bool(const ClientReply& head, std::string_view chunk)> on_chunk;
  /// Setting it, from any thread, aborts the request within a second.
  const std::atomic<bool>* abort = nullptr;
};

/// Performs a blocking request. Any HTTP status counts as success, and redirects are not followed. Fails with
/// ErrorCode::unavailable, timeout, too_large, cancelled or, for a line break in a header, invalid_request.
Result<ClientReply> fetch(const ClientRequest& request);

}  // namespace spindle::http
