#include "api/files/download.hpp"

#include <re2/re2.h>

#include <format>

#include "async/sleep.hpp"
#include "base/text.hpp"
#include "http/headers/media_type.hpp"

namespace spindle::api::file {
namespace {

struct FileRow {
  std::optional<std::string_view> path;
  std::string_view content;
  std::string_view mime_type;
  bool store_only = false;
  bool is_continuation = false;
};

FileRow parse_file_row(const pg::Rows& columns) {
  return {.path = columns.is_null(0, 0) ? std::nullopt : std::optional(columns.get_value(0, 0)),
          .content = columns.get_value(0, 1),
          .mime_type = columns.get_value(0, 2),
          .store_only = columns.get_value(0, 3) == "\1",
          .is_continuation = columns.get_value(0, 4) == "\1"};
}

bool is_media_type(std::string_view type) {
  constexpr std::size_t max_bytes = 255;
  static const RE2 grammar(R"([\w!#$&^.+-]+/[\w!#$&^.+-]+( *; *[\w!#$&^.+-]+=([\w!#$&^.+-]+|"[ !#-\[\]-~]*"))*)");
  return type.size() <= max_bytes && RE2::FullMatch({type.data(), type.size()}, grammar);
}

Error make_path_error(std::size_t row, std::string_view violation) {
  std::string message = std::format("The path in row {} of the function's result {}", row, violation);
  return {.message = message, .debug = message};
}

}  // namespace

FileDownload::FileDownload(Exchange& exchange, Options options)
    : SpooledDownload(exchange), options_(std::move(options)) {}

void FileDownload::restart() {
  SpooledDownload::restart();
  paths_ = {};
  entries_.clear();
  checked_path_count_ = 0;
}

async::Task<Status> FileDownload::add(const pg::Rows& columns) {
  if (should_yield()) co_await async::yield();
  const FileRow row = parse_file_row(columns);
  if (row.is_continuation) {
    entries_.back().size += row.content.size();
    co_return co_await append(row.content);
  }
  if (const std::size_t max_count = exchange_.services.settings.file_max_entries; entries_.size() == max_count)
    co_return std::unexpected(make_limit_error("The number of files", "FILE_MAX_ENTRIES", max_count));
  if (!row.path) co_return std::unexpected(make_path_error(entries_.size() + 1, "is NULL"));

  if (entries_.empty()) {
    const std::string_view type = text::trim(row.mime_type);
    first_media_type_ = is_media_type(type) ? type : http::get_media_type(*row.path);
  }
  entries_.push_back({std::string(*row.path), spool_.size(), row.content.size(), row.store_only});
  if (Status status = check_new_paths(); !status) co_return status;
  co_return co_await append(row.content);
}

/// Only a ZIP contains the paths. One file's path just suggests its name.
Status FileDownload::check_new_paths() {
  while (is_archive() && checked_path_count_ < entries_.size()) {
    if (const auto violation = paths_.add(entries_[checked_path_count_++].path))
      return std::unexpected(make_path_error(checked_path_count_, *violation));
  }
  return {};
}

async::Task<Status> FileDownload::finish() {
  if (entries_.empty()) co_return std::unexpected(Error{ErrorCode::not_found, "The function returned no file"});
  if (!is_archive()) co_return Status{};
  // Compression runs after the commit, so that it holds no locks. Its space is allocated now, while a failure can still
  // roll the call back.
  const std::uint64_t max_archive_size = get_max_archive_size(entries_);
  if (Status status = reserve_space(spool_.size() + max_archive_size); !status) co_return status;
  if (max_archive_size <= Spool::memory_bytes) co_return Status{};
  co_return co_await run_spool_task(async::ThreadPoolKind::disk, [&] { archive_.reserve(max_archive_size); });
}

async::Task<Status> FileDownload::send(const call::Outcome& /*outcome*/) {
  if (is_archive()) {
    if (Status compressed = co_await compress(exchange_.response.get_disconnect_token()); !compressed)
      co_return compressed;
  }
  std::string media_type = is_archive() ? "application/zip" : first_media_type_;
  std::string filename = get_filename();
  // These are no longer needed, and can be as large as the content.
  paths_ = {};
  std::vector<Entry>().swap(entries_);
  co_return co_await send_spool(std::move(media_type), std::move(filename));
}

async::Task<Status> FileDownload::compress(async::Cancellation& disconnect_token) {
  std::atomic<bool> is_cancelled = false;
  const async::Cancellation::Callback on_disconnect(disconnect_token, [&is_cancelled] { is_cancelled = true; });
  // A small archive uses the compute pool, so that it does not queue behind large ones.
  Status status =
      co_await run_spool_task(spool_.has_file() ? async::ThreadPoolKind::archive : async::ThreadPoolKind::compute, [&] {
        write_archive(spool_, entries_, {options_.compression_level, is_url_request()}, is_cancelled, archive_);
        spool_ = std::exchange(archive_, {});
      });
  if (is_cancelled) co_return std::unexpected(Error{ErrorCode::cancelled, "The client disconnected"});
  if (!status) co_return std::unexpected(make_post_commit_error("building its ZIP", std::move(status.error().debug)));
  space_reservation_.resize(spool_.size());
  co_return Status{};
}

std::string FileDownload::get_filename() const {
  if (!is_archive())
    return options_.filename.empty() ? make_portable_filename(entries_.front().path) : options_.filename;
  if (!options_.filename.empty()) return add_missing_extension(options_.filename, ".zip");
  if (is_url_request()) return "export.zip";
  return std::format("export-{:%Y%m%d-%H%M%S}.zip", std::chrono::floor<std::chrono::seconds>(WallClock::now()));
}

}  // namespace spindle::api::file
