#include "interp/checks/in_flight_dmas.h"

#include <algorithm>
#include <span>

#include "interp/machine/wording.h"

namespace smalti::interp {

namespace {

// Past this many on one semaphore, DMAs are merged, so that memory does not grow with them.
constexpr size_t kMostDmasKeptApart = 64;

void Widen(OtherSide& side, const OtherSide& added) {
  if (side.buffer != added.buffer) side.buffer = nullptr;
  const int64_t first = std::min(side.region.offset, added.region.offset);
  const int64_t last = std::max(side.region.last(), added.region.last());
  side.region = {.offset = first, .shape = {last - first + 1}, .strides = {1}};
  side.is_exact = false;
}

}  // namespace

void RefRange::Include(const Access& access) {
  if (access.buffer->spec != buffer_) return;
  first_ = std::min(first_, access.region.offset);
  last_ = std::max(last_, access.region.last());
}

std::string RefRange::Describe() const {
  if (text_ != nullptr) return *text_;
  if (last_ - first_ + 1 == Product(buffer_->shape)) return buffer_->name;
  BufferSpec outer = *buffer_;
  int64_t first = first_;
  int64_t end = last_ + 1;
  while (outer.shape.size() > 1 && first % outer.shape.back() == 0 &&
         end % outer.shape.back() == 0) {
    const int64_t size = outer.shape.pop_back();
    first /= size;
    end /= size;
  }
  return DescribeRange(outer, first, end - 1);
}

void InFlightDmas::Add(Buffer& buffer, InFlightDma&& in_flight, const Dma* dma) {
  RegionIndex& index = in_flight.writes ? indices_[&buffer].second : indices_[&buffer].first;
  SemaphoreGroup& group = groups_[&*in_flight.semaphore];
  const RemoteDma* remote = in_flight.remote.get();
  group.has_one_sender =
      group.has_one_sender && in_flight.writes && remote != nullptr &&
      (group.handles.empty() || group.handles[0].in_flight->second.remote->peer == remote->peer);
  const bool may_merge = dma != nullptr && remote == nullptr;
  if (may_merge && group.handles.size() > kMostDmasKeptApart && TryMerge(index, in_flight, *dma))
    return;
  const int64_t offset = in_flight.region.offset;
  index.longest = std::max(index.longest, in_flight.region.last() - offset);
  ++buffer.watchers;
  if (spare_nodes_.empty())
    return group.handles.push_back(
        {&buffer, &index, index.by_offset.emplace(offset, std::move(in_flight))});
  ByOffset::node_type& node = spare_nodes_.back();
  node.key() = offset;
  node.mapped() = std::move(in_flight);
  group.handles.push_back({&buffer, &index, index.by_offset.insert(std::move(node))});
  spare_nodes_.pop_back();
}

bool InFlightDmas::TryMerge(RegionIndex& index, const InFlightDma& added, const Dma& dma) {
  const Region& region = added.region;
  auto at = index.by_offset.upper_bound(region.offset);
  for (size_t tried = 0; at != index.by_offset.begin() && tried < kMostDmasKeptApart; ++tried) {
    InFlightDma& in_flight = (--at)->second;
    if (&*in_flight.semaphore != &*added.semaphore ||
        in_flight.started.site != added.started.site || in_flight.remote != nullptr ||
        in_flight.write_kind != added.write_kind) {
      continue;
    }
    if (in_flight.region == region) {
      if (in_flight.other.buffer != added.other.buffer ||
          in_flight.other.region != added.other.region)
        Widen(in_flight.other, added.other);
      return true;
    }
    if (!region.contiguous() || !in_flight.region.contiguous() ||
        in_flight.region.last() + 1 < region.offset) {
      continue;
    }
    const int64_t count = std::max(in_flight.region.last(), region.last()) - at->first + 1;
    in_flight.region = {.offset = at->first, .shape = {count}, .strides = {1}};
    index.longest = std::max(index.longest, count - 1);
    in_flight.source.Include(dma.source);
    in_flight.target.Include(dma.target);
    Widen(in_flight.other, added.other);
    in_flight.merged = true;
    return true;
  }
  return false;
}

void InFlightDmas::ForEachConflict(
    const Access& access, absl::FunctionRef<void(const InFlightDma&, const Overlap&)> visit) {
  const int64_t last = access.region.last();
  const auto compare = [&](const RegionIndex& index) {
    if (index.by_offset.empty()) return;
    for (auto at = index.by_offset.lower_bound(access.region.offset - index.longest);
         at != index.by_offset.end() && at->first <= last; ++at) {
      if (const auto overlap = FindOverlap(access.region, at->second.region))
        visit(at->second, *overlap);
    }
  };
  const auto& [reads, writes] = indices_[access.buffer];
  compare(writes);
  if (access.writes) compare(reads);
}

void InFlightDmas::ForEachOn(SemaphoreRef semaphore,
                             absl::FunctionRef<void(Buffer&, const InFlightDma&)> visit) {
  for (const Handle& handle : groups_[&*semaphore].handles) {
    visit(*handle.buffer, handle.in_flight->second);
  }
}

void InFlightDmas::Remove(SemaphoreRef semaphore) {
  SemaphoreGroup& group = groups_[&*semaphore];
  for (const Handle& handle : group.handles) {
    spare_nodes_.push_back(handle.index->by_offset.extract(handle.in_flight));
    if (handle.index->by_offset.empty()) handle.index->longest = 0;
    --handle.buffer->watchers;
  }
  group.handles.clear();
  group = {.handles = std::move(group.handles)};
}

// Whether the sender started the first uncovered DMA after its waits for the covered ones' sends.
bool InFlightDmas::WaitedForEarlierSends(const SemaphoreGroup& group) {
  const auto sender = [](const Handle& handle) -> const SenderInfo& {
    return handle.in_flight->second.remote->sender;
  };
  const SenderInfo& next = sender(group.handles[group.covered]);
  const auto earlier =
      std::span(group.handles).first(group.covered).subspan(group.likely_completed);
  return !next.many_unwaited && std::ranges::none_of(next.unwaited, [&](int64_t number) {
    return std::ranges::binary_search(earlier, number, {},
                                      [&](const Handle& handle) { return sender(handle).number; });
  });
}

void InFlightDmas::NotePartialWait(SemaphoreRef semaphore, int64_t amount, Epoch now) {
  SemaphoreGroup& group = groups_[&*semaphore];
  group.unexplained += amount;
  const auto remote = [&](size_t i) { return group.handles[i].in_flight->second.remote.get(); };
  while (group.has_one_sender && group.covered + 1 < group.handles.size() &&
         remote(group.covered)->amount <= group.unexplained) {
    group.unexplained -= remote(group.covered++)->amount;
    if (!WaitedForEarlierSends(group)) continue;
    while (group.likely_completed < group.covered)
      remote(group.likely_completed++)->likely_completed = now;
  }
}

}  // namespace smalti::interp
