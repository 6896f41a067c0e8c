#include "api/files/spooled_download.hpp"

#include <algorithm>
#include <array>
#include <format>

#include "api/files/paths.hpp"
#include "api/files/presentation.hpp"
#include "api/quota_limited_writer.hpp"
#include "base/crypto.hpp"

namespace spindle::api::file {

SpooledDownload::SpooledDownload(Exchange& exchange)
    : exchange_(exchange), space_reservation_(exchange.services.quotas.spool_space, get_quota_key(exchange)) {}

async::Task<Status> SpooledDownload::run_spool_task(async::ThreadPoolKind pool_kind,
                                                    std::move_only_function<void()> work) {
  try {
    co_await async::run_blocking(pool_kind, std::move(work));
  } catch (const std::exception& exception) {
    co_return std::unexpected(
        Error{.message = "Writing the download to a temporary file (TMPDIR) failed, and the call was rolled back",
              .debug = exception.what()});
  }
  co_return Status{};
}

Error SpooledDownload::make_post_commit_error(std::string_view failed_step, std::string cause) {
  return {.code = ErrorCode::outcome_unknown,
          .message = std::format("The call has committed, but {} failed", failed_step),
          .debug = std::move(cause)};
}

void SpooledDownload::restart() {
  spool_ = {};
  archive_ = {};
  space_reservation_.resize(0);
}

bool SpooledDownload::should_yield() {
  constexpr auto time_slice = 100us;
  const Instant now = Clock::now();
  if (!time_slice_end_) time_slice_end_ = now + time_slice;
  if (now < *time_slice_end_) return false;
  time_slice_end_.reset();
  return true;
}

async::Task<Status> SpooledDownload::append(std::string_view bytes) {
  const std::uint64_t total = spool_.size() + bytes.size();
  if (const std::size_t max_bytes = exchange_.services.settings.file_max_bytes; total > max_bytes)
    co_return std::unexpected(make_limit_error("The download", "FILE_MAX_BYTES", max_bytes));
  if (Status status = reserve_space(total); !status) co_return status;
  if (!spool_.fits_in_memory(bytes.size())) {
    co_return co_await run_spool_task(async::ThreadPoolKind::disk, [&] { spool_.append(bytes); });
  }
  spool_.append(bytes);
  co_return Status{};
}

Status SpooledDownload::reserve_space(std::uint64_t bytes) {
  // Small downloads stay in memory, so they succeed even when the quota is exhausted.
  if (bytes <= Spool::memory_bytes || space_reservation_.resize(bytes)) return {};
  return std::unexpected(Error{.code = ErrorCode::unavailable,
                               .message = std::format("The temporary space quota for downloads ({} bytes) is exhausted",
                                                      exchange_.services.quotas.spool_space.get_capacity()),
                               .retry_after_seconds = 5});
}

/// A hash of what this caller would be sent, so a 304 never confirms a copy that only another caller may have.
async::Task<Result<std::string>> SpooledDownload::compute_etag(std::string_view metadata) {
  std::string digest = crypto::sha256(metadata);
  const auto hash_spool = [&] {
    std::string chunk;
    for (std::uint64_t offset = 0; offset < spool_.size(); offset += chunk.size()) {
      chunk.resize(std::min<std::uint64_t>(Spool::memory_bytes, spool_.size() - offset));
      spool_.read(offset, chunk);
      digest = crypto::sha256(digest.append(crypto::sha256(chunk)));
    }
  };
  if (!spool_.has_file()) {
    hash_spool();
  } else if (Status status = co_await run_spool_task(async::ThreadPoolKind::archive, hash_spool); !status) {
    co_return std::unexpected(make_post_commit_error("reading its temporary file", std::move(status.error().debug)));
  }
  co_return std::format("\"{}\"", crypto::encode_base64url(digest));
}

/// Reads the start of `remaining`, and removes it from that range.
async::Task<Status> SpooledDownload::read_chunk(http::RangeSelection& remaining, std::string& chunk) {
  chunk.resize(std::min<std::uint64_t>(Spool::memory_bytes, remaining.length));
  const std::uint64_t offset = remaining.offset;
  remaining.offset += chunk.size();
  remaining.length -= chunk.size();
  if (!spool_.has_file()) {
    spool_.read(offset, chunk);
    co_return Status{};
  }
  Status status = co_await run_spool_task(async::ThreadPoolKind::disk, [&] { spool_.read(offset, chunk); });
  if (status) co_return status;
  co_return std::unexpected(make_post_commit_error("reading its temporary file", std::move(status.error().debug)));
}

async::Task<Status> SpooledDownload::send_spool(std::string media_type, std::string filename) {
  http::ResponseWriter& response = exchange_.response;
  http::RangeSelection range{.length = spool_.size()};
  if (is_url_request()) {
    const auto etag = co_await compute_etag(media_type + '\n' + filename);
    if (!etag) co_return std::unexpected(etag.error());
    const http::Validators validators{.etag = *etag};
    response.add_header("ETag", *etag);
    if (const auto status = http::check_preconditions(exchange_.request, validators)) {
      co_await exchange_.send_empty(*status);
      co_return Status{};
    }
    response.add_header("Accept-Ranges", "bytes");
    range = http::select_range(exchange_.request, validators, spool_.size());
    if (range.status == 416) {
      response.add_header("Content-Range", http::format_content_range(range, spool_.size()));
      co_await exchange_.send_empty(416);
      co_return Status{};
    }
  }
  // The first chunk is read before the content's headers are set, so that its failure can still be sent as an error.
  std::string chunk;
  http::RangeSelection remaining = range;
  if (Status status = co_await read_chunk(remaining, chunk); !status) co_return status;
  if (range.status == 206) response.add_header("Content-Range", http::format_content_range(range, spool_.size()));
  const Presentation presentation = is_url_request() ? get_url_presentation(media_type) : Presentation{media_type};
  response.add_header("Content-Type", presentation.media_type);
  response.add_header("Content-Disposition", make_content_disposition(filename, presentation.is_inline));
  if (!presentation.security_policy.empty())
    response.add_header("Content-Security-Policy", presentation.security_policy);
  co_return co_await send_chunks(remaining, range.length, chunk);
}

/// Sends `length` bytes: `chunk`, and then `remaining`.
async::Task<Status> SpooledDownload::send_chunks(http::RangeSelection remaining, std::uint64_t length,
                                                 std::string& chunk) {
  // The memory of the spool's tail and of `chunk`.
  QuotaLimitedWriter writer(exchange_, 2 * std::min<std::uint64_t>(Spool::memory_bytes, spool_.size()));
  writer.attach_reservation(space_reservation_);
  exchange_.add_metadata_headers();
  exchange_.response.begin(remaining.status, length);
  while (!chunk.empty() && exchange_.request.method != "HEAD") {
    const std::array<std::string_view, 1> buffers{chunk};
    if (!co_await writer.write(buffers)) co_return Status{};
    if (remaining.length == 0) break;
    if (Status status = co_await read_chunk(remaining, chunk); !status) co_return status;
  }
  co_await exchange_.response.end();
  co_return Status{};
}

async::Task<> SpooledDownload::discard() {
  if (!spool_.has_file() && !archive_.has_file()) co_return;
  co_await async::run_blocking(async::ThreadPoolKind::disk, [this] {
    spool_ = {};
    archive_ = {};
  });
}

}  // namespace spindle::api::file
