#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "async/task.hpp"
#include "base/lru_cache.hpp"
#include "base/result.hpp"
#include "base/time.hpp"

namespace spindle::pg {
class Pool;
}

namespace spindle::api::live {

/// The result of `pgarachne.analyze_live_function`.
struct FunctionAnalysis {
  /// The OIDs of the tracked tables that a call can read.
  std::vector<std::int64_t> table_oids;
  /// A caught error releases locks, so a trace can lack tables that were read.
  bool catches_errors = false;
  /// The function, or a view or policy that it can reach, may read `request.ip`.
  bool reads_client_address = false;
};

/// What is known about the functions that live queries call in one database. Not thread-safe.
class FunctionRegistry {
 public:
  FunctionRegistry(pg::Pool& pool, std::string database) : pool_(pool), database_(std::move(database)) {}

  /// The arguments are those of a `call::Outcome`. The result is cached for that version of the catalog.
  async::Task<Result<std::shared_ptr<const FunctionAnalysis>>> get_analysis(std::int64_t function_oid,
                                                                            std::int64_t catalog_hash);
  /// Queries the catalog's version, because that of an outcome can be `catalog::max_catalog_age` old.
  async::Task<Result<bool>> may_read_client_address(std::int64_t function_oid);
  /// Must be called when the set of tracked tables has changed.
  void invalidate_analyses() { ++generation_; }

  /// Stores the fact for `doctor`, and logs it, at most once a day.
  async::Task<> record_untracked_read(std::string method, std::int64_t table_oid);
  /// Logs a warning, at most once a minute for each method.
  void record_trace_error(const std::string& method, std::string_view cause);

 private:
  static constexpr std::size_t max_entries = 4096;

  pg::Pool& pool_;
  std::string database_;
  std::uint64_t generation_ = 0;
  LruCache<std::shared_ptr<const FunctionAnalysis>> analyses_{max_entries};
  /// By method and table.
  LruCache<Instant> record_times_{max_entries};
  /// By method.
  LruCache<Instant> trace_error_times_{max_entries};
};

}  // namespace spindle::api::live
