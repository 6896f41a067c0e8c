#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <string>

#include "api/live/dependency_tracker.hpp"
#include "api/live/run_limiter.hpp"
#include "api/live/subscriber.hpp"
#include "api/services.hpp"

namespace spindle::api::live {

/// What the live queries of one database share.
struct QueryEnvironment {
  QueryEnvironment(const Services& gateway_services, const std::string& database_name);

  const Services& services;
  const std::string database;
  ChangeIndex change_index;
  RunLimiter run_limiter;
  FunctionRegistry functions;
};

/// Equal for the calls that may share a run. With `includes_address`, they also have one client address.
std::string make_query_key(const call::RequestContext& context, const LiveCall& call, bool includes_address);

/// One call that runs again when its result may have changed, and the subscribers that share it. Not thread-safe.
class LiveQuery {
 public:
  struct Member {
    SubscriberPtr subscriber;
    std::size_t call_index = 0;
    /// A run that began before the member joined can lack that client's own writes.
    std::uint64_t first_run_number = 0;
    /// Identifies the last reply that the member was given. Empty before the first.
    std::string reply_digest;
  };
  using MemberPosition = std::list<Member>::iterator;

  /// `split_by_address` must move every member to a query for its own client address.
  LiveQuery(std::shared_ptr<QueryEnvironment> environment, std::function<void()> split_by_address);

  /// Runs the query until its last member is removed. Spawn it once, after `add_member`.
  static async::Task<> run(std::shared_ptr<LiveQuery> query);

  MemberPosition add_member(Member member);
  void remove_member(MemberPosition position);
  [[nodiscard]] const std::list<Member>& get_members() const { return members_; }
  void reset_dependencies() { dependencies_.reset(); }

 private:
  void request_run();
  async::Task<bool> wait_until_due();
  async::Task<> run_once();
  [[nodiscard]] bool has_several_addresses() const;
  void publish_outcome(const call::Outcome& outcome, std::string_view request_id);
  void schedule_next_run(Instant started_at);
  void schedule_retry(const Error& error);

  std::shared_ptr<QueryEnvironment> environment_;
  std::function<void()> split_by_address_;
  DependencyTracker dependencies_;
  std::list<Member> members_;
  async::Cancellation stop_token_;
  async::Signal run_requested_;
  bool is_run_requested_ = false;
  std::uint64_t run_count_ = 0;
  /// Consecutive runs that had to be retried.
  unsigned retry_count_ = 0;
  Instant earliest_run_at_;
  Instant refresh_at_ = never;
};

}  // namespace spindle::api::live
