#include "api/uploads/upload.hpp"

#include <format>
#include <system_error>

#include "api/files/file.hpp"
#include "api/jsonrpc/envelope.hpp"
#include "api/jsonrpc/request.hpp"
#include "api/uploads/form.hpp"
#include "async/thread_pool.hpp"
#include "base/url.hpp"
#include "call/caller_key.hpp"
#include "call/executor.hpp"
#include "telemetry/metric_definitions.hpp"

namespace spindle::api::upload {
namespace {

/// Each temporary file is charged at least this much of the spool, which bounds the number of their descriptors.
constexpr std::uint64_t min_spool_charge_bytes = std::uint64_t{4} << 20U;
constexpr std::uint64_t max_small_upload_bytes = std::uint64_t{8} << 20U;
/// How long a complete upload may wait for the calls of earlier ones.
constexpr Duration queue_timeout = 120s;
/// Credentials that were checked longer ago than this are checked again before the call.
constexpr Duration max_authentication_age = 100ms;

std::unexpected<Error> reject_overload(std::string message) {
  return std::unexpected(
      Error{.code = ErrorCode::unavailable, .message = std::move(message), .retry_after_seconds = 5});
}

/// Accepts the key as it is, or in quotes, as the IETF draft has it.
Result<std::optional<std::string>> read_key_header(const http::Request& request) {
  std::string_view key = request.get_header("Idempotency-Key").value_or("");
  if (key.size() >= 2 && key.starts_with('"') && key.ends_with('"')) key = key.substr(1, key.size() - 2);
  const std::string key_json = json::quote(key);
  return jsonrpc::read_idempotency_key(json::View::from_trusted(key_json));
}

async::Task<Status> run_file_task(std::move_only_function<Status()> work) {
  Status status;
  try {
    co_await async::run_blocking(async::ThreadPoolKind::disk, [&] { status = work(); });
  } catch (const std::system_error& exception) {
    status = std::unexpected(
        Error{.message = "Storing the upload in a temporary file (TMPDIR) failed", .debug = exception.what()});
  }
  co_return status;
}

/// One authenticated upload. It holds a database connection only during `Executor::execute`.
class Upload {
 public:
  Upload(Exchange& exchange, call::RequestContext context)
      : exchange_(exchange),
        quotas_(exchange.services.quotas),
        context_(std::move(context)),
        caller_key_(call::get_caller_key(context_).value),
        on_disconnect_(exchange.response.get_disconnect_token(), [this] { cancellation_.request(); }),
        space_reservation_(quotas_.spool_space, std::to_string(caller_key_)),
        memory_reservation_(quotas_.upload_field_memory, std::to_string(caller_key_)) {
    for (async::QuotaReservation* reservation : {&space_reservation_, &memory_reservation_}) {
      reservation->set_eviction_callback([this] {
        is_evicted_ = true;
        cancellation_.request();
      });
    }
    metrics::uploads_in_progress.add({}, 1);
  }
  Upload(const Upload&) = delete;
  Upload& operator=(const Upload&) = delete;
  ~Upload() { metrics::uploads_in_progress.add({}, -1); }

  async::Task<call::Outcome> run() {
    Status status = co_await start();
    if (status) status = co_await receive_body();
    if (status) status = co_await wait_for_memory();
    if (status) status = co_await execute_call();
    if (!status && is_evicted_)
      status = reject_overload("The upload was evicted: its caller exceeded a fair share of the quotas for uploads");
    if (!status) outcome_.result = std::unexpected(std::move(status.error()));
    // Closing a large file blocks.
    if (body_bytes_ > 0) co_await async::run_blocking(async::ThreadPoolKind::disk, [this] { form_.reset(); });
    co_return std::move(outcome_);
  }

 private:
  async::Task<Status> start() {
    auto key = read_key_header(exchange_.request);
    if (!key) co_return std::unexpected(std::move(key.error()));
    call_ = {.method = percent_decode(file::get_route_argument(exchange_)).value_or(""),
             .idempotency_key = std::move(*key)};
    call_.has_text_params = true;
    call_.is_already_counted = true;
    auto functions = co_await exchange_.services.executor.authorize(context_, call_.method);
    if (!functions) co_return std::unexpected(std::move(functions.error()));
    outcome_.method_label = functions->front().label;
    const config::Settings& settings = exchange_.services.settings;
    form_.emplace(std::move(*functions), FormLimits{settings.upload_max_bytes, settings.max_request_bytes});
    co_return form_->start(exchange_.request).and_then([this] { return update_reservations(); });
  }

  async::Task<Status> receive_body() {
    while (true) {
      auto bytes = co_await exchange_.request.body_reader->read(cancellation_);
      if (!bytes) co_return std::unexpected(std::move(bytes.error()));
      if (bytes->empty()) co_return co_await run_file_task([this] { return form_->finish(); });
      body_bytes_ += bytes->size();
      metrics::upload_bytes.add({}, static_cast<double>(bytes->size()));
      Status status = co_await run_file_task([&] { return form_->add_body(*bytes); });
      if (status) status = update_reservations();
      if (!status) co_return status;
    }
  }

  Status update_reservations() {
    const std::uint64_t file_count = std::max<std::size_t>(form_->get_temporary_file_count(), 1);
    space_reservation_.record_progress();
    if (!space_reservation_.resize(std::max(body_bytes_, file_count * min_spool_charge_bytes))) {
      return reject_overload(
          std::format("The temporary space quota ({} bytes) is exhausted", quotas_.spool_space.get_capacity()));
    }
    if (memory_reservation_.resize(form_->get_field_bytes())) return {};
    return reject_overload(std::format("The memory quota for the text fields of uploads ({} bytes) is exhausted",
                                       quotas_.upload_field_memory.get_capacity()));
  }

  async::Task<Status> wait_for_memory() {
    async::FairSemaphore& semaphore =
        body_bytes_ <= max_small_upload_bytes ? quotas_.small_upload_memory : quotas_.large_upload_memory;
    memory_permit_ = co_await semaphore.acquire(caller_key_, body_bytes_, Clock::now() + queue_timeout, cancellation_);
    if (memory_permit_) co_return Status{};
    if (cancellation_.is_requested())
      co_return std::unexpected(Error{ErrorCode::cancelled, "The upload was cancelled"});
    co_return reject_overload(
        std::format("Timed out after {} s waiting for the calls of earlier uploads", queue_timeout / 1s));
  }

  /// Fails only before the call. The call's own result is in `outcome_`.
  async::Task<Status> execute_call() {
    FormArguments arguments;
    Status status = co_await run_file_task([&] {
      arguments = form_->make_arguments(call_.idempotency_key.has_value());
      return Status{};
    });
    if (!status) co_return status;
    if (Clock::now() - authenticated_at_ > max_authentication_age) {
      auto context = co_await exchange_.authenticate();
      if (!context) co_return std::unexpected(std::move(context.error()));
      context_ = std::move(*context);
    }
    call_.params = arguments.params;
    call_.uploads = arguments.uploads;
    outcome_ = co_await exchange_.services.executor.execute(context_, call_);
    co_return Status{};
  }

  Exchange& exchange_;
  Quotas& quotas_;
  call::RequestContext context_;
  const Instant authenticated_at_ = Clock::now();
  const std::size_t caller_key_;
  /// Requested by a disconnect or an eviction. It does not affect a running call.
  async::Cancellation cancellation_;
  async::Cancellation::Callback on_disconnect_;
  async::QuotaReservation space_reservation_;
  async::QuotaReservation memory_reservation_;
  async::FairSemaphore::Permit memory_permit_;
  std::optional<Form> form_;
  call::Call call_;
  call::Outcome outcome_;
  std::uint64_t body_bytes_ = 0;
  bool is_evicted_ = false;
};

/// Releases the upload's resources before the response is sent to a client that may be slow.
async::Task<call::Outcome> run_upload(Exchange& exchange, call::RequestContext context) {
  Upload upload(exchange, std::move(context));
  co_return co_await upload.run();
}

}  // namespace
}  // namespace spindle::api::upload

namespace spindle::api {

async::Task<> serve_upload(Exchange& exchange) {
  auto context = co_await exchange.authenticate();
  if (!context) co_return co_await exchange.send_error(std::move(context.error()));
  call::Outcome outcome = co_await upload::run_upload(exchange, std::move(*context));
  if (!outcome.result) {
    const bool is_duplicate = outcome.result.error().code == ErrorCode::duplicate_request;
    metrics::upload_requests.add({outcome.method_label, is_duplicate ? "duplicate" : "error"});
    co_return co_await exchange.send_error(std::move(outcome.result.error()));
  }
  metrics::upload_requests.add({outcome.method_label, "success"});
  co_await exchange.send_json(
      200, jsonrpc::make_response_buffers(jsonrpc::ResponseKind::result, outcome.result->json(), "null"));
}

}  // namespace spindle::api
