#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "async/cancellation.hpp"
#include "async/task.hpp"
#include "auth/identity.hpp"
#include "base/result.hpp"
#include "base/time.hpp"
#include "pg/rows.hpp"

namespace spindle::telemetry {
struct RequestRecord;
}

namespace spindle::call {

/// A PostgreSQL setting that applies to the call's transaction.
struct LocalSetting {
  std::string name;
  std::string value;
};

/// Receives a function's rows as they arrive. An Error from it rolls the call back and becomes its outcome.
class FileSink {
 public:
  FileSink() = default;
  FileSink(const FileSink&) = delete;
  FileSink& operator=(const FileSink&) = delete;
  virtual ~FileSink() = default;

  /// If true, the function may return any set, and a row has its columns as text. Otherwise it must be a file function,
  /// and a row has the path, a chunk of the content, the media type, `store_only` and whether the chunk continues the
  /// previous row's file, in binary format.
  [[nodiscard]] virtual bool takes_any_columns() const = 0;
  /// Called before each attempt. Discards the rows of earlier attempts.
  virtual void restart() = 0;
  /// `row` is valid until the task ends.
  virtual async::Task<Status> add(const pg::Rows& row) = 0;
  /// After the last row, before the commit.
  virtual async::Task<Status> finish() = 0;
};

/// The files of one argument, in the binary form of its type.
struct UploadArgument {
  std::string_view name;
  /// The argument's type when the upload began.
  std::uint32_t type_oid = 0;
  std::string_view binary_value;
};

/// The argument and the result of `pgarachne.trace_reads`, which runs after the function, in its transaction.
struct ReadTrace {
  std::string known_relations = "{}";
  /// Unchanged if the call fails.
  std::string report;
};

/// The protocol-independent form of a call.
struct Call {
  /// `schema.function` as the caller wrote it, or `capabilities`.
  std::string method;
  /// Valid JSON, which outlives the call.
  std::string_view params = "{}";
  /// `params` is from a query string or a form, so its strings are converted to a typed function's argument types.
  bool has_text_params = false;
  std::optional<std::string> idempotency_key;
  /// The client did not send `idempotency_key`: the gateway added it.
  bool is_key_implicit = false;
  /// A client disconnect does not cancel the call. An idempotency key from the client has the same effect.
  bool outlives_caller = false;
  /// The call must see everything that has been committed so far, so it never runs on a replica.
  bool requires_primary = false;
  /// A VOLATILE function is rejected.
  bool must_be_read_only = false;
  /// Executor::authorize has counted the call towards the rate limits, so only `max_concurrency` applies.
  bool is_already_counted = false;
  std::vector<LocalSetting> settings;
  /// Receives the notices that the function raises, while it runs.
  std::function<void(const pg::Diagnostic&)> on_notice;
  /// When set, the function's rows go here.
  FileSink* files = nullptr;
  /// When set, receives the tables that the call has read. Such a call is never batched.
  ReadTrace* read_trace = nullptr;
  /// These are sent in place of the members of `params` that have the same names.
  std::span<const UploadArgument> uploads;
  /// A `pgarachne.http_request` in binary form. The method must be a webhook function if and only if this is set.
  std::optional<std::string_view> webhook_request;
};

/// What the executor passes back to the HTTP response. An empty value adds no header.
struct ResponseMetadata {
  /// The RateLimit and RateLimit-Policy headers.
  std::string rate_limit;
  std::string rate_limit_policy;
  /// X-Read-After.
  std::string read_after;
  /// Server-Timing. The executor updates it only if it has a value.
  std::optional<Clock::duration> postgres_time;
};

/// The request that calls belong to.
struct RequestContext {
  auth::IdentityPtr identity;
  std::string_view request_id;
  std::string_view client_address;
  /// Cancels the query. May be null.
  async::Cancellation* cancellation = nullptr;
  /// A JSON object in ASCII, for `request.headers`.
  std::string_view headers = "{}";
  /// The X-Read-After header, or empty.
  std::string_view read_after;
  /// These two belong to the request's thread, and are null if the calls serve no single HTTP request.
  ResponseMetadata* response_metadata = nullptr;
  telemetry::RequestRecord* record = nullptr;
};

/// A function's result, in libpq's buffer.
class Value {
 public:
  Value() = default;
  explicit Value(pg::Rows rows) : rows_(std::move(rows)) {}

  /// Valid JSON.
  [[nodiscard]] std::string_view json() const {
    return rows_.get_row_count() == 0 || rows_.is_null(0, 0) ? "null" : rows_.get_value(0, 0);
  }
  /// For a call with a FileSink: no rows, but the names of the columns.
  [[nodiscard]] const pg::Rows& get_rows() const { return rows_; }

 private:
  pg::Rows rows_;
};

struct Outcome {
  Result<Value> result;
  /// The function's name from the catalog, or "unknown": safe as a metric label.
  std::string method_label = "unknown";
  /// Zero if no function was found. `catalog_hash` changes when a function, a view or a policy does.
  std::int64_t function_oid = 0;
  std::int64_t catalog_hash = 0;
};

}  // namespace spindle::call
