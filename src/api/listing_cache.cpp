#include "api/listing_cache.hpp"

#include <format>
#include <optional>

#include "async/thread_pool.hpp"
#include "base/text.hpp"
#include "call/executor.hpp"
#include "json/writer.hpp"

namespace spindle::api {
namespace {

constexpr std::size_t max_entries = 1024;
constexpr std::size_t max_source_bytes = std::size_t{64} << 20U;

/// After `revalidate_after`, one request revalidates an entry while the others keep using it until `max_entry_age`, so
/// steady traffic never blocks.
constexpr Duration revalidate_after = 500ms;
constexpr Duration max_entry_age = 1s;
/// The timeout for waiting on another request's revalidation, which that caller's DB_PRE_REQUEST may delay.
constexpr Duration max_follower_wait = 5s;

std::string make_cache_key(const auth::Identity& identity, std::string_view key) {
  constexpr std::string_view separator("\0", 1);
  const std::string_view anonymous_flag = identity.credential == auth::Credential::anonymous ? "a" : "-";
  return text::concat({identity.database, separator, identity.role, separator, anonymous_flag, key});
}

/// Returns SQL that produces the version as a JSON string, a line feed, and the document unless the version equals the
/// cached one. textcat copies the document once, where concat would copy it three times.
std::string make_conditional_query(std::string_view expression) {
  return std::format(
      "(SELECT pg_catalog.textcat(pg_catalog.concat(pg_catalog.to_json(version), pg_catalog.chr(10)), "
      "CASE WHEN version <> $1 ->> 'version' THEN ({})::pg_catalog.text ELSE '' END) "
      "FROM pgarachne.get_catalog_version() AS version)",
      expression);
}

}  // namespace

ListingCache::ListingCache(Options options, call::Executor& executor)
    : executor_(executor), options_(options), entries_(max_entries) {}

async::Task<Result<ListingCache::CachedValue>> ListingCache::get_value(const call::RequestContext& context,
                                                                       const Query& query,
                                                                       const DeriveFunction& derive) {
  std::string key = make_cache_key(*context.identity, query.key);
  const bool must_revalidate =
      query.purpose == Purpose::revalidate || (query.purpose == Purpose::display && options_.has_pre_request);
  const Instant now = Clock::now();
  Entry entry;
  std::optional<decltype(revalidations_)::Handle> flight;
  {
    const std::scoped_lock lock(mutex_);
    const Entry* cached = must_revalidate ? nullptr : entries_.find(key);
    if (cached != nullptr &&
        now - cached->validated_at < (revalidations_.is_in_flight(key) ? max_entry_age : revalidate_after)) {
      co_return cached->value;
    }
    flight.emplace(revalidations_.join(key));
    entry = copy_entry(key);
  }
  if (!flight->is_leader()) {
    // The leader may be building the same entry. Wait only once, so that after a failure the followers retry in
    // parallel, not serially.
    co_await flight->wait(now + max_follower_wait);
    const std::scoped_lock lock(mutex_);
    entry = copy_entry(key);
    if (entry.value && !must_revalidate && now - entry.validated_at < max_entry_age) co_return std::move(entry.value);
  }

  json::Writer params;
  params.begin_object().key("version").string(entry.version).key("argument").string(query.argument).end_object();
  auto result = co_await executor_.evaluate(context, make_conditional_query(query.expression), params.take());
  if (!result) co_return std::unexpected(std::move(result.error()));

  const std::string_view response = result->json();
  const std::size_t line_end = response.find('\n');
  const json::View version_json = json::View::from_trusted(response.substr(0, line_end));
  if (std::string version = version_json.as_string().value_or(""); version != entry.version) {
    const json::View document = json::View::from_trusted(response.substr(line_end + 1));
    co_await async::run_blocking(async::ThreadPoolKind::listing, [&] { entry.value = derive(document); });
    entry.version = std::move(version);
    entry.source_bytes = response.size();
  }
  entry.validated_at = now;
  store_entry(std::move(key), entry);
  co_return std::move(entry.value);
}

ListingCache::Entry ListingCache::copy_entry(std::string_view key) {
  const Entry* cached = entries_.find(key);
  return cached == nullptr ? Entry{} : *cached;
}

void ListingCache::store_entry(std::string key, Entry entry) {
  const std::scoped_lock lock(mutex_);
  const Entry previous = copy_entry(key);
  if (previous.validated_at > entry.validated_at) return;
  entries_.erase(key);
  source_bytes_ = source_bytes_ - previous.source_bytes + entry.source_bytes;
  while (entries_.size() == max_entries || (entries_.size() > 0 && source_bytes_ > max_source_bytes)) {
    source_bytes_ -= entries_.pop_oldest().source_bytes;
  }
  entries_.put(std::move(key), std::move(entry));
}

}  // namespace spindle::api
