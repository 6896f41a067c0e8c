#include "pg/replicas/replica_tracker.hpp"

#include <algorithm>
#include <ranges>

namespace spindle::pg {
namespace {

constexpr std::size_t max_sample_count = 64;
/// `pgarachne.get_wal_end` rounds down by at most this much.
constexpr std::uint64_t max_page_header_bytes = 40;
constexpr Duration divergence_backoff = 60s;

}  // namespace

void ReplicaTracker::record_primary(const WalStatus& status, Instant sent_at) {
  if (!samples_.empty()) {
    const WalStatus& previous = samples_.back().status;
    if (previous.system_id != status.system_id || previous.end_position.timeline != status.end_position.timeline) {
      samples_.clear();
      for (ReplicaState& replica : replicas_) replica.synced_at = replica.diverged_until = {};
    }
  }
  if (samples_.size() == max_sample_count) samples_.pop_front();
  samples_.push_back({sent_at, status});
  for (ReplicaState& replica : replicas_) {
    // A primary that was restored from a file system snapshot keeps its timeline.
    if (replica.status && replica.received_at <= sent_at && !find_replica_mismatch(*replica.status, status) &&
        replica.status->end_position.lsn > status.end_position.lsn + max_page_header_bytes) {
      replica.diverged_until = sent_at + divergence_backoff;
    }
    update_synced_at(replica);
  }
}

void ReplicaTracker::record_replica(std::size_t index, const WalStatus& status, Instant received_at) {
  ReplicaState& replica = replicas_[index];
  replica.status = status;
  replica.received_at = received_at;
  update_synced_at(replica);
}

std::optional<ReplicaTracker::Selection> ReplicaTracker::select_replica(
    const ReadRequirement& requirement, const std::function<bool(std::size_t)>& is_allowed) {
  const WalStatus* const recent = find_first_sample(requirement.started_at - max_replica_lag);
  if (recent == nullptr || requirement.min_position.timeline > recent->end_position.timeline) return std::nullopt;
  WalPosition known_position = recent->commit_position;
  if (requirement.written_at) {
    const WalStatus* const after_write = find_first_sample(*requirement.written_at);
    if (after_write == nullptr) return std::nullopt;
    known_position = std::max(known_position, after_write->end_position);
  }
  // X-Read-After is usually newer than the last query to a replica, so the most advanced one is worth asking again.
  const WalPosition min_position = std::max(known_position, requirement.min_position);

  std::optional<std::size_t> best_index;
  WalPosition best_position;
  ++rotation_;
  for (std::size_t offset = 0; offset < replicas_.size(); ++offset) {
    const std::size_t index = (rotation_ + offset) % replicas_.size();
    const ReplicaState& replica = replicas_[index];
    if (!replica.status || find_problem(index, requirement.started_at) || !is_allowed(index)) continue;
    const WalPosition position = std::min(replica.status->end_position, min_position);
    if (position < known_position) continue;
    if (!best_index || position > best_position ||
        (position == best_position && replica.active_read_count < replicas_[*best_index].active_read_count)) {
      best_index = index;
      best_position = position;
    }
  }
  if (!best_index) return std::nullopt;
  return Selection{*best_index, min_position, best_position == min_position, *recent};
}

std::optional<std::string_view> ReplicaTracker::find_problem(std::size_t index, Instant now) const {
  const ReplicaState& replica = replicas_[index];
  if (!replica.status || replica.received_at < now - max_replica_lag) return "it does not answer";
  if (samples_.empty() || samples_.back().sent_at < now - max_replica_lag) {
    return "it cannot be compared with DB_HOST, which is not a reachable primary";
  }
  if (const auto mismatch = find_replica_mismatch(*replica.status, samples_.back().status)) return mismatch;
  if (now < replica.diverged_until) return "it has replayed WAL that DB_HOST does not have";
  if (replica.synced_at < now - max_replica_lag) return "it lags by more than 900 ms";
  return std::nullopt;
}

const WalStatus* ReplicaTracker::find_first_sample(Instant min_sent_at) const {
  const auto sample = std::ranges::lower_bound(samples_, min_sent_at, {}, &PrimarySample::sent_at);
  return sample == samples_.end() ? nullptr : &sample->status;
}

void ReplicaTracker::update_synced_at(ReplicaState& replica) {
  if (!replica.status) return;
  for (const PrimarySample& sample : std::views::reverse(samples_)) {
    if (find_replica_mismatch(*replica.status, sample.status)) return;
    if (sample.status.commit_position <= replica.status->end_position) {
      replica.synced_at = std::min(sample.sent_at, replica.received_at);
      return;
    }
  }
}

}  // namespace spindle::pg
