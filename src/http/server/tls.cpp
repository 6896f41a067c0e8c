#include "http/server/tls.hpp"

#include <openssl/err.h>
#include <openssl/ssl.h>

#include <format>
#include <new>
#include <system_error>

#include "base/bytes.hpp"

namespace spindle::http {
namespace {

template <auto Free>
struct FreeWith {
  void operator()(auto* handle) const { Free(handle); }
};
using ContextPtr = std::unique_ptr<SSL_CTX, FreeWith<SSL_CTX_free>>;

constexpr std::size_t max_record_bytes = SSL3_RT_MAX_PLAIN_LENGTH;

/// The state of a custom BIO. OpenSSL's memory BIO never frees its buffer, which is too costly for idle connections.
struct BioState {
  std::string_view input;
  std::string& send_buffer;
  bool is_renegotiation_requested = false;

  static BioState& from_bio(BIO* bio) { return *static_cast<BioState*>(BIO_get_data(bio)); }

  static int read(BIO* bio, char* buffer, std::size_t size, std::size_t* count) {
    std::string_view& input = from_bio(bio).input;
    BIO_clear_retry_flags(bio);
    *count = input.copy(buffer, size);
    input.remove_prefix(*count);
    if (*count != 0) return 1;
    BIO_set_retry_read(bio);
    return 0;
  }

  static int write(BIO* bio, const char* bytes, std::size_t size, std::size_t* count) {
    from_bio(bio).send_buffer.append(bytes, size);
    *count = size;
    return 1;
  }

  static long control(BIO* /*bio*/, int command, long /*number*/, void* /*pointer*/) {
    return command == BIO_CTRL_FLUSH ? 1 : 0;
  }

  static const BIO_METHOD* get_method() {
    static const auto method = [] {
      std::unique_ptr<BIO_METHOD, FreeWith<BIO_meth_free>> table(
          BIO_meth_new(BIO_get_new_index() | BIO_TYPE_SOURCE_SINK, "connection"));
      if (!table) throw std::bad_alloc();
      BIO_meth_set_read_ex(table.get(), read);
      BIO_meth_set_write_ex(table.get(), write);
      BIO_meth_set_ctrl(table.get(), control);
      return table;
    }();
    return method.get();
  }
};

class OpenSslSession final : public TlsSession {
 public:
  OpenSslSession(SSL_CTX* context, std::string& send_buffer) : bio_state_{{}, send_buffer}, ssl_(SSL_new(context)) {
    BIO* const bio = ssl_ ? BIO_new(BioState::get_method()) : nullptr;
    if (bio == nullptr) throw std::bad_alloc();
    BIO_set_data(bio, &bio_state_);
    BIO_set_init(bio, 1);
    SSL_set_bio(ssl_.get(), bio, bio);
    SSL_set_accept_state(ssl_.get());
  }

  DecryptResult decrypt(std::string_view& input, std::span<char> buffer) override {
    // SSL_get_error depends on the thread's error queue, which libpq also uses.
    ERR_clear_error();
    bio_state_.input = input;
    std::size_t count = 0;
    const int result = SSL_read_ex(ssl_.get(), buffer.data(), buffer.size(), &count);
    input = std::exchange(bio_state_.input, {});
    const int cause = bio_state_.is_renegotiation_requested ? SSL_ERROR_SSL : SSL_get_error(ssl_.get(), result);
    if (cause == SSL_ERROR_NONE) return {count};
    if (cause == SSL_ERROR_WANT_READ) return {};
    if (cause == SSL_ERROR_ZERO_RETURN) return {0, StreamState::end_of_stream};
    mark_failed();
    return {0, StreamState::failed};
  }

  std::size_t encrypt(BufferSequence buffers, std::size_t max_bytes) override {
    // Small buffers are coalesced, because each write produces a separate TLS record.
    thread_local std::string record;
    std::size_t consumed_bytes = 0;
    record.clear();
    for (std::string_view buffer : buffers) {
      while (!buffer.empty() && consumed_bytes < max_bytes) {
        const std::string_view part = buffer.substr(0, max_record_bytes - record.size());
        buffer.remove_prefix(part.size());
        consumed_bytes += part.size();
        if (part.size() == max_record_bytes) {
          write_record(part);
        } else if (record.append(part).size() == max_record_bytes) {
          write_record(record);
          record.clear();
        }
      }
      if (consumed_bytes >= max_bytes) break;
    }
    if (!record.empty()) write_record(record);
    return failed_ ? 0 : consumed_bytes;
  }

  void send_close_notify() override {
    if (!failed_ && SSL_is_init_finished(ssl_.get()) != 0 && SSL_shutdown(ssl_.get()) < 0) mark_failed();
  }

  [[nodiscard]] bool is_http2_negotiated() const override {
    const unsigned char* name = nullptr;
    unsigned size = 0;
    SSL_get0_alpn_selected(ssl_.get(), &name, &size);
    return as_string_view(name, size) == "h2";
  }

 private:
  void write_record(std::string_view plaintext) {
    std::size_t count = 0;
    if (!failed_ && SSL_write_ex(ssl_.get(), plaintext.data(), plaintext.size(), &count) != 1) mark_failed();
  }

  void mark_failed() {
    failed_ = true;
    ERR_clear_error();
  }

  BioState bio_state_;
  std::unique_ptr<SSL, FreeWith<SSL_free>> ssl_;
  bool failed_ = false;
};

class OpenSslContext final : public TlsContext {
 public:
  explicit OpenSslContext(ContextPtr context) : context_(std::move(context)) {}

  [[nodiscard]] std::unique_ptr<TlsSession> create_session(std::string& send_buffer) const override {
    return std::make_unique<OpenSslSession>(context_.get(), send_buffer);
  }

 private:
  ContextPtr context_;
};

int select_alpn_protocol(SSL* /*ssl*/, const unsigned char** selected, unsigned char* selected_size,
                         const unsigned char* offered, unsigned offered_size, void* /*argument*/) {
  constexpr std::string_view supported = "\x02h2\x08http/1.1\x08http/1.0";
  unsigned char* match = nullptr;
  if (SSL_select_next_proto(&match, selected_size, as_unsigned_bytes(supported), supported.size(), offered,
                            offered_size) != OPENSSL_NPN_NEGOTIATED) {
    return SSL_TLSEXT_ERR_ALERT_FATAL;
  }
  *selected = match;
  return SSL_TLSEXT_ERR_OK;
}

/// OpenSSL only answers each attempt with a warning alert. Those would accumulate for a client that does not read, and
/// RFC 9113, 9.2.1 requires closing the connection.
void detect_renegotiation(const SSL* ssl, int event, int alert) {
  if (event == SSL_CB_WRITE_ALERT && alert % 256 == SSL_AD_NO_RENEGOTIATION) {
    BioState::from_bio(SSL_get_rbio(ssl)).is_renegotiation_requested = true;
  }
}

ContextPtr make_context() {
  ContextPtr context(SSL_CTX_new(TLS_server_method()));
  if (!context) throw std::bad_alloc();
  SSL_CTX_set_min_proto_version(context.get(), TLS1_2_VERSION);
  // The TLS 1.2 suites that HTTP/2 allows (RFC 9113, 9.2.2).
  SSL_CTX_set_cipher_list(context.get(), "ECDHE+AESGCM:ECDHE+CHACHA20");
  SSL_CTX_set_options(context.get(), SSL_OP_NO_RENEGOTIATION | SSL_OP_NO_COMPRESSION);
  SSL_CTX_set_info_callback(context.get(), detect_renegotiation);
  SSL_CTX_set_mode(context.get(), SSL_MODE_RELEASE_BUFFERS);
  // Clients resume with session tickets, which need no server memory.
  SSL_CTX_set_session_cache_mode(context.get(), SSL_SESS_CACHE_OFF);
  SSL_CTX_set_alpn_select_cb(context.get(), select_alpn_protocol, nullptr);
  // Otherwise an encrypted key would block the process on a passphrase prompt.
  SSL_CTX_set_default_passwd_cb(context.get(), [](char*, int, int, void*) { return -1; });
  return context;
}

Error make_file_error(std::string_view setting, std::string_view file, std::string_view expected) {
  const unsigned long code = ERR_get_error();
  ERR_clear_error();
  std::string cause;
  if (ERR_SYSTEM_ERROR(code)) {
    cause = "cannot be read: " + std::generic_category().message(ERR_GET_REASON(code));
  } else {
    const char* const reason = ERR_reason_error_string(code);
    cause = std::format("must contain {}", expected);
    if (reason != nullptr) cause += std::format(" (OpenSSL: {})", reason);
  }
  return {ErrorCode::invalid_request, std::format("{} \"{}\" {}", setting, file, cause)};
}

}  // namespace

Result<std::shared_ptr<const TlsContext>> TlsContext::load(const std::string& cert_file, const std::string& key_file) {
  ERR_clear_error();
  ContextPtr context = make_context();
  if (SSL_CTX_use_certificate_chain_file(context.get(), cert_file.c_str()) != 1) {
    return std::unexpected(make_file_error("TLS_CERT_FILE", cert_file, "the certificate and its chain in PEM format"));
  }
  if (SSL_CTX_use_PrivateKey_file(context.get(), key_file.c_str(), SSL_FILETYPE_PEM) != 1 ||
      SSL_CTX_check_private_key(context.get()) != 1) {
    return std::unexpected(make_file_error(
        "TLS_KEY_FILE", key_file, "the key of the certificate in TLS_CERT_FILE, in PEM format with no passphrase"));
  }
  return {std::make_shared<OpenSslContext>(std::move(context))};
}

}  // namespace spindle::http
