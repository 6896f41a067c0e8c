#include "http/client.hpp"

#include <curl/curl.h>

#include <array>
#include <exception>
#include <format>
#include <memory>
#include <stdexcept>

#include "base/text.hpp"
#include "base/version.hpp"

namespace spindle::http {
namespace {

constexpr Duration connect_timeout = 10s;

class CurlTransfer {
 public:
  explicit CurlTransfer(const ClientRequest& request) : request_(&request) {
    if (!curl_) throw std::runtime_error("curl_easy_init failed");
  }

  Result<ClientReply> run() {
    for (const auto& [name, value] : request_->headers) {
      const std::string line = std::format("{}: {}", name, value);
      if (line.find_first_of("\r\n") != std::string::npos) {
        return std::unexpected(Error{ErrorCode::invalid_request, "The header " + name + " contains a line break"});
      }
      headers_.reset(curl_slist_append(headers_.release(), line.c_str()));
    }
    configure();
    const CURLcode code = curl_easy_perform(curl_.get());
    if (callback_exception_) std::rethrow_exception(callback_exception_);
    if (code != CURLE_OK) return std::unexpected(make_error(code));
    read_response_headers();
    return std::move(response_);
  }

 private:
  // NOLINTBEGIN(cppcoreguidelines-pro-type-vararg): libcurl's interface
  template <class Value>
  void set_option(CURLoption option, Value value) {
    curl_easy_setopt(curl_.get(), option, value);
  }

  template <class Value>
  Value get_info(CURLINFO info) {
    Value value{};
    curl_easy_getinfo(curl_.get(), info, &value);
    return value;
  }
  // NOLINTEND(cppcoreguidelines-pro-type-vararg)

  void configure() {
    set_option(CURLOPT_URL, request_->url.c_str());
    set_option(CURLOPT_PROTOCOLS_STR, "http,https");
    // For plain HTTP, a proxy from the environment could read credentials or substitute its own JWKS.
    if (!text::to_lower(request_->url).starts_with("https://")) set_option(CURLOPT_PROXY, "");
    set_option(CURLOPT_CUSTOMREQUEST, request_->method.c_str());
    set_option(CURLOPT_USERAGENT, std::format("pgspindle/{}", get_version()).c_str());
    set_option(CURLOPT_HTTPHEADER, headers_.get());
    if (!request_->body.empty() || request_->method == "POST") {
      set_option(CURLOPT_POSTFIELDSIZE_LARGE, static_cast<curl_off_t>(request_->body.size()));
      set_option(CURLOPT_POSTFIELDS, request_->body.data());
    }
    set_option(CURLOPT_ACCEPT_ENCODING, "");
    set_option(CURLOPT_NOSIGNAL, 1L);
    set_option(CURLOPT_TCP_KEEPALIVE, 1L);
    set_option(CURLOPT_TIMEOUT_MS, static_cast<long>(request_->timeout.count()));
    set_option(CURLOPT_CONNECTTIMEOUT_MS, static_cast<long>(connect_timeout.count()));
    set_option(CURLOPT_ERRORBUFFER, error_buffer_.data());
    set_option(CURLOPT_WRITEFUNCTION, &CurlTransfer::on_data);
    set_option(CURLOPT_WRITEDATA, this);
    set_option(CURLOPT_NOPROGRESS, 0L);
    set_option(CURLOPT_XFERINFOFUNCTION, &CurlTransfer::on_progress);
    set_option(CURLOPT_XFERINFODATA, this);
  }

  void read_response_headers() {
    if (response_.status != 0) return;
    response_.status = static_cast<int>(get_info<long>(CURLINFO_RESPONSE_CODE));
    const char* const content_type = get_info<const char*>(CURLINFO_CONTENT_TYPE);
    const std::string_view type = content_type == nullptr ? "" : content_type;
    response_.content_type = text::to_lower(text::trim(type.substr(0, type.find(';'))));
    for (curl_header* header = nullptr;
         (header = curl_easy_nextheader(curl_.get(), CURLH_HEADER, -1, header)) != nullptr;)
      response_.headers[text::to_lower(header->name)] = header->value;
  }

  bool consume_chunk(std::string_view chunk) {
    read_response_headers();
    if (request_->on_chunk && request_->on_chunk(response_, chunk)) return true;
    if (response_.body.size() + chunk.size() > request_->max_reply_bytes) return false;
    response_.body += chunk;
    return true;
  }

  static std::size_t on_data(const char* data, std::size_t /*item_size*/, std::size_t size, void* self) {
    auto& transfer = *static_cast<CurlTransfer*>(self);
    try {
      return transfer.consume_chunk({data, size}) ? size : 0;
    } catch (...) {
      // Exceptions must not unwind through libcurl.
      transfer.callback_exception_ = std::current_exception();
      return 0;
    }
  }

  static int on_progress(void* self, curl_off_t /*download_total*/, curl_off_t /*downloaded*/,
                         curl_off_t /*upload_total*/, curl_off_t /*uploaded*/) {
    const std::atomic<bool>* const abort = static_cast<CurlTransfer*>(self)->request_->abort;
    return abort != nullptr && *abort ? 1 : 0;
  }

  [[nodiscard]] Error make_error(CURLcode code) const {
    if (code == CURLE_WRITE_ERROR)
      return make_limit_error("The response", "the limit in bytes", request_->max_reply_bytes);
    if (code == CURLE_ABORTED_BY_CALLBACK) return {ErrorCode::cancelled, "The request was aborted"};
    return {code == CURLE_OPERATION_TIMEDOUT ? ErrorCode::timeout : ErrorCode::unavailable,
            error_buffer_.front() == '\0' ? curl_easy_strerror(code) : error_buffer_.data()};
  }

  const ClientRequest* request_;
  ClientReply response_;
  std::exception_ptr callback_exception_;
  std::array<char, CURL_ERROR_SIZE> error_buffer_{};
  std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> headers_{nullptr, curl_slist_free_all};
  std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> curl_{curl_easy_init(), curl_easy_cleanup};
};

}  // namespace

Result<ClientReply> fetch(const ClientRequest& request) {
  [[maybe_unused]] static const CURLcode init_result = curl_global_init(CURL_GLOBAL_DEFAULT);
  return CurlTransfer(request).run();
}

}  // namespace spindle::http
