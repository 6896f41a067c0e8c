#include "api/files/csv_download.hpp"

#include "api/files/csv_field.hpp"
#include "api/files/paths.hpp"
#include "async/sleep.hpp"

namespace spindle::api::file {
namespace {

constexpr std::size_t csv_buffer_bytes = std::size_t{64} * 1024;
/// Its text form depends on lc_monetary, as in -$1.50, and is never a formula.
constexpr std::uint32_t money_type_oid = 790;

std::size_t count_value_bytes(const pg::Rows& row) {
  std::size_t bytes = 0;
  for (int column = 0; column < row.get_column_count(); ++column) bytes += row.get_value(0, column).size();
  return bytes;
}

}  // namespace

CsvDownload::CsvDownload(Exchange& exchange, std::string filename)
    : SpooledDownload(exchange), filename_(std::move(filename)) {}

void CsvDownload::restart() {
  SpooledDownload::restart();
  buffer_.clear();
  has_header_ = false;
}

void CsvDownload::write_header(const pg::Rows& rows) {
  has_header_ = true;
  for (int column = 0; column < rows.get_column_count(); ++column) {
    if (column > 0) buffer_ += ',';
    const std::string_view name = rows.get_column_name(column);
    append_csv_field(buffer_, name, is_formula(name));
  }
  buffer_ += "\r\n";
}

void CsvDownload::write_record(const pg::Rows& row) {
  const int column_count = row.get_column_count();
  for (int column = 0; column < column_count; ++column) {
    if (column > 0) buffer_ += ',';
    const std::string_view text = row.get_value(0, column);
    if (text.empty() && row.is_null(0, column)) continue;
    append_csv_field(buffer_, text, is_formula(text) && row.get_column_type(column) != money_type_oid);
  }
  buffer_ += "\r\n";
}

async::Task<Status> CsvDownload::add(const pg::Rows& row) {
  if (should_yield()) co_await async::yield();
  if (!has_header_) write_header(row);
  if (count_value_bytes(row) <= Spool::memory_bytes) {
    write_record(row);
  } else {
    co_await async::run_blocking(async::ThreadPoolKind::compute, [&] { write_record(row); });
  }
  if (buffer_.size() < csv_buffer_bytes) co_return Status{};
  co_return co_await flush_buffer();
}

async::Task<Status> CsvDownload::flush_buffer() {
  Status status = co_await append(buffer_);
  buffer_.clear();
  co_return status;
}

async::Task<Status> CsvDownload::finish() { return flush_buffer(); }

async::Task<Status> CsvDownload::send(const call::Outcome& outcome) {
  if (!has_header_) {
    // At most 1,664 names of 63 bytes, which stay in memory.
    write_header(outcome.result->get_rows());
    spool_.append(buffer_);
  }
  std::string().swap(buffer_);
  const std::string_view method = outcome.method_label;
  std::string filename = filename_.empty() ? make_portable_filename(method.substr(method.find('.') + 1)) + ".csv"
                                           : add_missing_extension(filename_, ".csv");
  return send_spool("text/csv; charset=utf-8; header=present", std::move(filename));
}

}  // namespace spindle::api::file
