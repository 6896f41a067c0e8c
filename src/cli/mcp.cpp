#include "cli/mcp.hpp"

#include <array>
#include <atomic>
#include <format>
#include <iostream>
#include <list>
#include <mutex>
#include <thread>

#include "api/mcp/message.hpp"
#include "base/crypto.hpp"
#include "base/text.hpp"
#include "cli/remote.hpp"
#include "http/client.hpp"
#include "json/writer.hpp"

namespace spindle::cli {
namespace {

namespace mcp = api::mcp;
using json::Kind;
using json::View;

constexpr std::size_t max_in_flight = 256;
constexpr std::size_t max_line_bytes = std::size_t{64} << 20U;
/// A reply contains the result twice, once as an escaped string, so this is well above MAX_RESPONSE_BYTES's default.
constexpr std::size_t max_reply_bytes = std::size_t{512} << 20U;

/// Returns false at end of input. An overlong line is truncated to slightly more than `max_line_bytes`.
bool read_line(std::string& line) {
  line.clear();
  std::array<char, 4096> buffer{};
  do {
    std::cin.clear();
    const bool found_newline = std::cin.getline(buffer.data(), buffer.size()).good();
    if (line.size() <= max_line_bytes) line.append(buffer.data(), std::cin.gcount() - (found_newline ? 1 : 0));
    if (found_newline) return true;
  } while (!std::cin.eof() && !std::cin.bad());
  return !line.empty();
}

void write_message(std::string_view line) {
  static std::mutex output_mutex;
  const std::scoped_lock lock(output_mutex);
  print(std::format("{}\n", line));
}

void write_error_response(std::string_view id, int code, std::string_view message) {
  // MCP hosts use standard error as the server log, and often display nothing else.
  print_error(std::format("pgspindle mcp: {}\n", json::quote(message)));
  write_message(mcp::Reply::make_error(code, message).render(id, false));
}

/// The greatest X-Read-After so far, with which a read sees this process's writes through any gateway. Thread-safe.
class ReadAfterTracker {
 public:
  void record_reply(const http::ClientReply& reply) {
    const auto header = reply.headers.find("x-read-after");
    const std::scoped_lock lock(mutex_);
    if (header != reply.headers.end() && header->second > value_) value_ = header->second;
  }

  void add_header(http::ClientRequest& request) {
    const std::scoped_lock lock(mutex_);
    if (!value_.empty()) request.headers.emplace_back("X-Read-After", value_);
  }

 private:
  std::mutex mutex_;
  std::string value_;
};

/// Forwards one request to the gateway, and writes its response to standard output.
class RelayedRequest {
 public:
  RelayedRequest(const Remote& remote, ReadAfterTracker& read_after, View message, std::string_view handshake_revision)
      : id(message["id"].get_raw()),
        is_subscription(message["method"].as_string() == "subscriptions/listen"),
        remote_(remote),
        read_after_(read_after),
        is_tool_call_(message["method"].as_string() == "tools/call") {
    request_ = {.method = "POST", .url = remote.get_url("mcp"), .body = std::string(message.get_raw()), .timeout = {}};
    request_.max_reply_bytes = max_reply_bytes;
    request_.abort = &is_cancelled;
    request_.on_chunk = [this](const http::ClientReply& head, std::string_view chunk) {
      // The host can send its next request as soon as it has read an event.
      read_after_.record_reply(head);
      return head.content_type == "text/event-stream" && forward_events(chunk);
    };
    add_headers(message, handshake_revision);
    read_after_.add_header(request_);
  }

  /// Returns the response's `result`, or an empty string.
  std::string run() {
    const auto reply = http::fetch(request_);
    if (reply) read_after_.record_reply(*reply);
    if (is_cancelled || has_responded_) return {};
    if (!reply) {
      write_missing_response_error(std::format("No response from {}: {}", request_.url, reply.error().message));
      return {};
    }
    if (reply->content_type == "text/event-stream") {
      write_missing_response_error("The gateway closed the stream before sending the result");
      return {};
    }
    return reply->status == 202 ? "" : forward_reply(*reply);
  }

  const std::string id;
  const bool is_subscription;
  std::atomic<bool> is_cancelled = false;

 private:
  void add_headers(View message, std::string_view handshake_revision) {
    auto& headers = request_.headers;
    headers = {{"Content-Type", "application/json"}, {"Accept", "application/json, text/event-stream"}};
    if (!remote_.authorization.empty()) headers.emplace_back("Authorization", remote_.authorization);
    const View params = message["params"];
    const std::optional<std::string> request_revision = params["_meta"][mcp::revision_key].as_string();
    if (!request_revision) {
      if (!handshake_revision.empty()) headers.emplace_back("MCP-Protocol-Version", handshake_revision);
      // The session id scopes `notifications/cancelled` to this process's request ids.
      static const std::string session_id = crypto::encode_hex(crypto::generate_random_bytes(16));
      headers.emplace_back("Mcp-Session-Id", session_id);
      return;
    }
    const std::string method = message["method"].as_string().value_or("");
    headers.emplace_back("MCP-Protocol-Version", mcp::encode_header_value(*request_revision));
    headers.emplace_back("Mcp-Method", mcp::encode_header_value(method));
    if (const std::string_view member = mcp::get_target_member(method); !member.empty()) {
      headers.emplace_back("Mcp-Name", mcp::encode_header_value(params[member].as_string().value_or("")));
    }
  }

  /// The gateway puts each message on one `data` line.
  bool forward_events(std::string_view chunk) {
    for (std::size_t end = chunk.find('\n'); end != std::string_view::npos; end = chunk.find('\n')) {
      line_ += chunk.substr(0, end);
      chunk.remove_prefix(end + 1);
      constexpr std::string_view field = "data:";
      const auto message = json::parse(line_.starts_with(field) ? std::string_view(line_).substr(field.size()) : "");
      if (message && !is_cancelled) {
        has_responded_ = !(*message)["method"];
        write_message(message->minify());
      }
      line_.clear();
    }
    // After `false`, the HTTP client buffers the chunks itself, and fails at its own size limit.
    if (line_.size() > max_reply_bytes) return false;
    line_ += chunk;
    return true;
  }

  std::string forward_reply(const http::ClientReply& reply) {
    const auto parsed = json::parse(reply.body);
    const View body = parsed ? *parsed : View();
    const View error = body["error"];
    if (reply.status == 200 && (body["jsonrpc"] || body.is(Kind::array))) {
      write_message(body.minify());
      return std::string(body["result"].get_raw());
    }
    const std::optional<std::string> cause = error["message"].as_string();
    const auto code = static_cast<int>(error["code"].as_integer().value_or(mcp::get_error_number(ErrorCode::internal)));
    if (!cause) {
      write_missing_response_error(
          std::format("{} returned HTTP {} without an MCP response", request_.url, reply.status));
    } else if (reply.status == 401) {
      write_error_response(id, code, std::format("{}. {}", *cause, remote_.get_credentials_hint()));
    } else {
      // An error sent before the request body was read has no id. Add the id, or the host would wait indefinitely.
      write_message(mcp::Reply{mcp::Reply::Kind::error, error.minify()}.render(id, false));
    }
    return {};
  }

  /// Without the gateway's response, a tool call may have committed.
  void write_missing_response_error(std::string_view cause) const {
    if (!is_tool_call_) return write_error_response(id, mcp::get_error_number(ErrorCode::internal), cause);
    write_error_response(id, mcp::get_error_number(ErrorCode::outcome_unknown),
                         std::format("{}. The call may or may not have taken effect", cause));
  }

  const Remote& remote_;
  ReadAfterTracker& read_after_;
  const bool is_tool_call_;
  http::ClientRequest request_;
  std::string line_;
  bool has_responded_ = false;
};

class Relay {
 public:
  explicit Relay(Remote remote) : remote_(std::move(remote)) {}
  Relay(const Relay&) = delete;
  Relay& operator=(const Relay&) = delete;

  /// Cancels the subscriptions, and waits for the responses to all other requests.
  ~Relay() {
    for (RequestThread& entry : request_threads_) {
      if (entry.request.is_subscription) entry.request.is_cancelled = true;
    }
  }

  void handle_line(std::string_view line) {
    if (line.size() > max_line_bytes)
      return write_error_response("", mcp::get_error_number(ErrorCode::invalid_request),
                                  "A message is larger than 64 MiB");
    if (text::trim(line).empty()) return;
    const auto message = json::parse(line);
    if (!message)
      return write_error_response("", mcp::get_error_number(ErrorCode::parse_error), message.error().message);
    const std::optional<std::string> method = (*message)["method"].as_string();
    if (method == "notifications/cancelled") {
      cancel_request((*message)["params"]["requestId"].get_raw());
      if (!revision_.empty()) start_request(*message);
    } else if (method == "initialize") {
      // Run synchronously: later requests need the negotiated protocol revision.
      revision_ = View::from_trusted(RelayedRequest(remote_, read_after_, *message, "").run())["protocolVersion"]
                      .as_string()
                      .value_or("");
    } else if (!message->is(Kind::object) || (method && (*message)["id"])) {
      start_request(*message);
    }
  }

 private:
  struct RequestThread {
    RequestThread(const Remote& remote, ReadAfterTracker& read_after, View message, std::string_view revision)
        : request(remote, read_after, message, revision), thread([this] { run(); }) {}

    void run() {
      request.run();
      is_finished = true;
    }

    RelayedRequest request;
    std::atomic<bool> is_finished = false;
    /// Declared last, so that it is joined before the other members are destroyed.
    std::jthread thread;
  };

  /// From revision 2026-07-28, closing the connection cancels a request. Earlier revisions also need the notification.
  void cancel_request(std::string_view id) {
    for (RequestThread& entry : request_threads_) {
      if (!id.empty() && entry.request.id == id) entry.request.is_cancelled = true;
    }
  }

  void start_request(View message) {
    request_threads_.remove_if([](const RequestThread& entry) { return entry.is_finished.load(); });
    if (request_threads_.size() < max_in_flight) {
      request_threads_.emplace_back(remote_, read_after_, message, revision_);
    } else {
      write_error_response(message["id"].get_raw(), mcp::get_error_number(ErrorCode::internal),
                           std::format("Too many concurrent requests (limit: {})", max_in_flight));
    }
  }

  Remote remote_;
  ReadAfterTracker read_after_;
  std::string revision_;
  std::list<RequestThread> request_threads_;
};

Status run_relay(const Arguments& arguments) {
  const std::optional<std::string> url = arguments.get_value("url");
  if (!url)
    return std::unexpected(make_error("--url is required, for example --url http://localhost:8080/db/my_database"));
  auto remote = make_remote(*url);
  if (!remote) return std::unexpected(std::move(remote.error()));
  Relay relay(std::move(*remote));
  std::ios::sync_with_stdio(false);  // Otherwise std::cin reads one byte at a time.
  for (std::string line; read_line(line);) relay.handle_line(line);
  return Status{};
}

}  // namespace

Command make_mcp_command() {
  return {
      .name = "mcp",
      .synopsis = "--url BASE",
      .summary =
          "Relay MCP between standard input and output and a gateway. Reads PGSPINDLE_TOKEN, or PGUSER and PGPASSWORD.",
      .options = {{"url", "BASE", "A database's base URL, such as http://localhost:8080/db/my_database"}},
      .run = run_relay};
}

}  // namespace spindle::cli
