#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "api/live/live_query.hpp"

namespace spindle::api::live {

/// The live queries of one database, and the feed of changes that drives them. All of it runs on the thread that
/// created it, so that subscribers of any thread share runs without a lock. The public functions are thread-safe.
class QueryEngine : public std::enable_shared_from_this<QueryEngine> {
 public:
  QueryEngine(const Services& services, const std::string& database);

  /// Spawn it once, on the thread that created `engine`. When it ends, it closes the remaining subscribers.
  static async::Task<> run(std::shared_ptr<QueryEngine> engine);

  void add_subscriber(SubscriberPtr subscriber);
  void remove_subscriber(SubscriberPtr subscriber);
  void stop();
  [[nodiscard]] bool has_ended() const { return end_ != SourceEnd::none; }

 private:
  struct Membership {
    std::string query_key;
    LiveQuery::MemberPosition position;
  };

  async::Task<Error> follow_changes();
  static async::Task<> poll_tracked_tables(std::shared_ptr<QueryEngine> engine);
  async::Task<Status> check_tracked_tables();
  void reset_dependencies();
  void attach_subscriber(const SubscriberPtr& subscriber);
  void detach_subscriber(const SubscriberPtr& subscriber);
  Membership join_query(LiveQuery::Member member, bool is_per_address);
  void leave_query(const Membership& membership);
  void split_query_by_address(const std::string& query_key);

  async::EventLoop& loop_ = async::EventLoop::current();
  std::shared_ptr<QueryEnvironment> environment_;
  async::Cancellation stop_token_;
  std::atomic<SourceEnd> end_ = SourceEnd::none;
  /// Queries run only once the feed has started, so that no change falls between the two.
  bool has_started_ = false;
  std::string tracking_fingerprint_;
  /// By `make_query_key`.
  std::unordered_map<std::string, std::shared_ptr<LiveQuery>> queries_;
  std::unordered_map<SubscriberPtr, std::vector<Membership>> subscribers_;
};

}  // namespace spindle::api::live
