#include "interp/checks/access_history.h"

#include <algorithm>
#include <bit>

namespace smalti::interp {

namespace {

// Past this many in one track, neighbours are merged, which loses their grid points.
constexpr int64_t kMostKeptApart = 4096;

// An AgentFilter's parts have at least 2^6 elements, and there are at most 2^15. An access that
// spans more than 64 counts as being anywhere.
constexpr int kLeastPartBits = 6;
constexpr int kMostPartsBits = 15;
constexpr int64_t kMostPartsSpanned = 64;

int ReachClass(const Region& region) {
  return std::bit_width(static_cast<uint64_t>(region.last() - region.offset));
}

// A remote read also ends by its target's clock, so only a read for the same target can replace it.
bool HaveSamePeer(const PastAccess& a, const PastAccess& b) {
  if (a.access.writes || (a.remote == nullptr && b.remote == nullptr)) return true;
  return a.remote != nullptr && b.remote != nullptr && a.remote->peer == b.remote->peer;
}

}  // namespace

void AccessHistory::AgentFilter::Add(const Access& access, int32_t agent) {
  if (parts_.empty()) {
    const auto size = static_cast<uint64_t>(access.buffer->size);
    shift_ = std::max(static_cast<int>(std::bit_width(size)) - kMostPartsBits, kLeastPartBits);
    parts_.resize((size >> shift_) + 1);
  }
  const int64_t first = access.region.offset >> shift_;
  const int64_t last = access.region.last() >> shift_;
  if (last - first >= kMostPartsSpanned || last >= std::ssize(parts_)) {
    anywhere_ |= BitOf(agent);
    return;
  }
  for (int64_t part = first; part <= last; ++part) parts_[part] |= BitOf(agent);
}

uint64_t AccessHistory::AgentFilter::Near(const Region& region) const {
  const int64_t first = region.offset >> shift_;
  const int64_t last = region.last() >> shift_;
  if (last - first >= kMostPartsSpanned || last >= std::ssize(parts_)) return ~uint64_t{0};
  uint64_t agents = anywhere_;
  for (int64_t part = first; part <= last; ++part) agents |= parts_[part];
  return agents;
}

void AccessHistory::Record(PastAccess past) {
  past.order = ++recorded_;
  const Region& region = past.access.region;
  BufferHistory& history = buffers_[past.access.buffer];
  history.agents.Add(past.access, past.ended.agent);
  Track& track = history.tracks[{past.ended.agent, past.access.writes, past.access.write_kind}];
  track.latest_time = past.ended.time;
  auto [at, end] = track.by_reach[ReachClass(region)].equal_range(region.offset);
  for (; at != end; ++at) {
    if (at->second.access.region != region || !HaveSamePeer(at->second, past)) continue;
    at->second = past;
    return;
  }
  if (track.count <= kMostKeptApart || !Extend(track, past)) Insert(track, past);
}

void AccessHistory::Insert(Track& track, const PastAccess& past) {
  const Region& region = past.access.region;
  track.by_reach[ReachClass(region)].emplace(region.offset, past);
  if (++track.count > kMostKeptApart) {
    track.last_of_site[past.at.site] = {ReachClass(region), region.offset};
  }
}

// Into the last access of the same line and time, if this one lies in it or continues it.
bool AccessHistory::Extend(Track& track, const PastAccess& past) {
  const Region& region = past.access.region;
  const auto last = track.last_of_site.find(past.at.site);
  if (last == track.last_of_site.end() || !region.contiguous() || past.remote != nullptr)
    return false;
  const auto [reach, offset] = last->second;
  ByOffset& peers = track.by_reach[reach];
  for (auto [at, end] = peers.equal_range(offset); at != end; ++at) {
    PastAccess merged = at->second;
    Region& whole = merged.access.region;
    if (merged.at.site != past.at.site || merged.ended.time != past.ended.time ||
        merged.remote != nullptr || !whole.contiguous() || region.offset < offset ||
        region.offset > whole.last() + 1) {
      continue;
    }
    const int64_t count = std::max(whole.last(), region.last()) - offset + 1;
    whole = {.offset = offset, .shape = {count}, .strides = {1}};
    merged.at.step = -1;
    merged.order = past.order;
    peers.erase(at);
    --track.count;
    Insert(track, merged);
    return true;
  }
  return false;
}

void AccessHistory::ForEachUnordered(
    const Access& access, const VectorClock& clock, int32_t own_agent,
    absl::FunctionRef<void(const PastAccess&, const Hull&)> visit) const {
  const auto history = buffers_.find(access.buffer);
  if (history == buffers_.end()) return;
  const uint64_t near = history->second.agents.Near(access.region);
  if (near == 0) return;
  const int64_t last = access.region.last();
  for (const auto& [key, track] : history->second.tracks) {
    const auto [agent, writes, write_kind] = key;
    if ((near & AgentFilter::BitOf(agent)) == 0) continue;
    if (agent == own_agent || !(writes || access.writes) || clock.At(agent) >= track.latest_time) {
      continue;
    }
    if (write_kind == WriteKind::kAdds && access.write_kind == WriteKind::kAdds) continue;
    ForEachNear(track, access.region.offset, last, [&](const PastAccess& past) {
      if (clock.Covers(past.ended) ||
          (past.remote != nullptr && clock.Covers(past.remote->completed)))
        return;
      if (const auto overlap = FindOverlap(access.region, past.access.region))
        visit(past, *overlap);
    });
  }
}

void AccessHistory::ForEachNear(const Track& track, int64_t first, int64_t last,
                                absl::FunctionRef<void(const PastAccess&)> visit) {
  for (const auto& [reach, by_offset] : track.by_reach) {
    for (auto at = by_offset.lower_bound(first - (int64_t{1} << reach) + 1);
         at != by_offset.end() && at->first <= last; ++at) {
      visit(at->second);
    }
  }
}

bool AccessHistory::IsRepetition(const Access& access, const VectorClock& clock,
                                 const PastAccess& earlier, const Hull& overlap) const {
  const auto any_later_write = [&](bool repeats,
                                   absl::FunctionRef<bool(const PastAccess&)> matches) {
    const auto history = buffers_.find(access.buffer);
    if (history == buffers_.end()) return false;
    bool found = false;
    for (const auto& [key, track] : history->second.tracks) {
      const auto [agent, writes, write_kind] = key;
      if (found || !writes || (write_kind == WriteKind::kRepeats) != repeats) continue;
      ForEachNear(track, overlap.first, overlap.last, [&](const PastAccess& past) {
        found = found || (past.order > earlier.order && matches(past));
      });
    }
    return found;
  };
  if (earlier.access.write_kind == WriteKind::kAdds) return false;
  if (access.write_kind == WriteKind::kRepeats) {
    // A read would have seen the same, unless memory has changed since.
    return earlier.access.writes || !any_later_write(false, [&](const PastAccess& write) {
             return FindOverlap(write.access.region, earlier.access.region).has_value();
           });
  }
  if (access.writes) return false;
  // The read may happen after a write of the same data, so that this one does not matter to it.
  return earlier.access.write_kind == WriteKind::kRepeats ||
         any_later_write(true, [&](const PastAccess& write) {
           const Region& region = write.access.region;
           const bool covers = region == earlier.access.region || region == access.region ||
                               (region.contiguous() && region.offset <= overlap.first &&
                                overlap.last <= region.last());
           return covers && clock.Covers(write.ended);
         });
}

}  // namespace smalti::interp
