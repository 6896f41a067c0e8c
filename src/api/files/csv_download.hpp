#pragma once

#include <string>

#include "api/files/spooled_download.hpp"

namespace spindle::api::file {

/// Any function's rows as CSV with a header.
class CsvDownload final : public SpooledDownload {
 public:
  /// `filename` is sanitized. If it is empty, the file is named after the function.
  CsvDownload(Exchange& exchange, std::string filename);

  [[nodiscard]] bool takes_any_columns() const override { return true; }
  void restart() override;
  async::Task<Status> add(const pg::Rows& row) override;
  async::Task<Status> finish() override;
  async::Task<Status> send(const call::Outcome& outcome) override;

 private:
  void write_header(const pg::Rows& rows);
  void write_record(const pg::Rows& row);
  async::Task<Status> flush_buffer();

  std::string filename_;
  /// The records that are not yet in the spool.
  std::string buffer_;
  bool has_header_ = false;
};

}  // namespace spindle::api::file
