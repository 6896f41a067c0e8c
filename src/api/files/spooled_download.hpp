#pragma once

#include <functional>
#include <optional>
#include <string>

#include "api/exchange.hpp"
#include "api/files/spool.hpp"
#include "async/quota.hpp"
#include "async/task.hpp"
#include "async/thread_pool.hpp"
#include "call/call.hpp"
#include "http/headers/conditional.hpp"

namespace spindle::api::file {

/// Collects a response body during a call's transaction, and sends it afterwards. So a slow client holds no database
/// connection, and a call that fails midway gets an error response instead of a part of the body.
class SpooledDownload : public call::FileSink {
 public:
  explicit SpooledDownload(Exchange& exchange);

  void restart() override;
  /// Call after the commit. After an Error, the response may have begun.
  virtual async::Task<Status> send(const call::Outcome& outcome) = 0;
  /// Closes the temporary files on the disk thread pool. The destructor would block the event loop for that.
  async::Task<> discard();

 protected:
  /// Runs blocking work on a spool, and converts its exception to the error for a call that has not committed.
  static async::Task<Status> run_spool_task(async::ThreadPoolKind pool_kind, std::move_only_function<void()> work);
  /// Not `internal`, which tells clients that the call had no effect.
  static Error make_post_commit_error(std::string_view failed_step, std::string cause);

  /// True for GET and HEAD, which get validators, ranges and inline display.
  [[nodiscard]] bool is_url_request() const { return exchange_.request.method != "POST"; }
  /// Call for each row. libpq can hold thousands of rows, which would otherwise be processed without a suspension.
  bool should_yield();
  /// Fails past FILE_MAX_BYTES or the quota.
  async::Task<Status> append(std::string_view bytes);
  Status reserve_space(std::uint64_t bytes);
  async::Task<Status> send_spool(std::string media_type, std::string filename);

  Exchange& exchange_;
  async::QuotaReservation space_reservation_;
  Spool spool_;
  /// The space that is reserved for a ZIP of `spool_`.
  Spool archive_;

 private:
  async::Task<Result<std::string>> compute_etag(std::string_view metadata);
  async::Task<Status> read_chunk(http::RangeSelection& remaining, std::string& chunk);
  async::Task<Status> send_chunks(http::RangeSelection remaining, std::uint64_t length, std::string& chunk);

  /// Empty until the first row after a yield.
  std::optional<Instant> time_slice_end_;
};

}  // namespace spindle::api::file
