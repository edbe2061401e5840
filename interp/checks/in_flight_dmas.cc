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
  side.gathered = nullptr;
}

}  // namespace

bool IsOneToOne(const Buffer& buffer, const Region& region, const OtherSide& other) {
  return other.is_exact && other.buffer->spec->type == buffer.spec->type &&
         (other.gathered != nullptr || Product(other.region.shape) == Product(region.shape));
}

DenseRuns CounterpartOf(const DenseRuns& part, const Region& region, const OtherSide& other) {
  if (other.gathered == nullptr) return ImageOf(part, region, other.region);
  DenseRuns runs;
  Region from = other.gathered->row;
  Region to = region;
  to.shape[0] = 1;
  for (const int64_t offset : other.gathered->offsets) {
    from.offset = offset;
    if (to.offset < part.back().end() && part.front().offset <= to.last()) {
      for (const DenseRun& run : ImageOf(part, to, from)) AppendRun(runs, run);
    }
    to.offset += to.strides[0];
  }
  return runs;
}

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
  auto& [reads, writes] = indices_[&buffer];
  RegionIndex& index = in_flight.writes ? writes : reads;
  Hull& hull = in_flight.writes ? buffer.being_written : buffer.being_read;
  const Bounds bounds(in_flight.region);
  hull.Include(bounds.offsets);
  SemaphoreGroup& group = groups_[&*in_flight.semaphore];
  const RemoteDma* remote = in_flight.remote.get();
  group.has_one_sender =
      group.has_one_sender && in_flight.writes && remote != nullptr &&
      (group.handles.empty() || group.handles[0].dma().remote->peer == remote->peer);
  const bool may_merge = dma != nullptr && remote == nullptr;
  if (may_merge && group.handles.size() > kMostDmasKeptApart &&
      TryMerge(index, in_flight, bounds, *dma))
    return;
  const auto [first, last] = bounds.offsets;
  index.longest = std::max(index.longest, last - first);
  ByOffset& entries = index.by_offset;
  if (spare_nodes_.empty()) {
    return group.handles.push_back(
        {&buffer, &index, &hull, entries.emplace(first, Entry{bounds, std::move(in_flight)})});
  }
  ByOffset::node_type& node = spare_nodes_.back();
  node.key() = first;
  node.mapped().bounds = bounds;
  node.mapped().dma = std::move(in_flight);
  group.handles.push_back({&buffer, &index, &hull, entries.insert(entries.end(), std::move(node))});
  spare_nodes_.pop_back();
}

bool InFlightDmas::TryMerge(RegionIndex& index, const InFlightDma& added, const Bounds& bounds,
                            const Dma& dma) {
  const Region& region = added.region;
  const int64_t earliest = region.offset - (region.contiguous() ? index.longest + 1 : 0);
  auto at = index.by_offset.upper_bound(region.offset);
  for (size_t tried = 0; at != index.by_offset.begin() && tried < kMostDmasKeptApart; ++tried) {
    if ((--at)->first < earliest) break;
    InFlightDma& in_flight = at->second.dma;
    if (&*in_flight.semaphore != &*added.semaphore ||
        in_flight.started.site != added.started.site || in_flight.remote != nullptr ||
        in_flight.write_kind != added.write_kind) {
      continue;
    }
    if (in_flight.region == region) {
      if (in_flight.other.buffer != added.other.buffer ||
          in_flight.other.region != added.other.region ||
          in_flight.other.gathered != added.other.gathered)
        Widen(in_flight.other, added.other);
      return true;
    }
    if (!region.contiguous() || !in_flight.region.contiguous() ||
        in_flight.region.last() + 1 < region.offset) {
      continue;
    }
    const int64_t count = std::max(in_flight.region.last(), bounds.offsets.last) - at->first + 1;
    in_flight.region = {.offset = at->first, .shape = {count}, .strides = {1}};
    at->second.bounds = Bounds(in_flight.region);
    index.longest = std::max(index.longest, count - 1);
    in_flight.source.Include(dma.source);
    in_flight.target.Include(dma.target);
    Widen(in_flight.other, added.other);
    in_flight.merged = true;
    return true;
  }
  return false;
}

void InFlightDmas::ForEachConflict(const Access& access,
                                   absl::FunctionRef<void(const InFlightDma&, const Hull&)> visit) {
  Buffer& buffer = *access.buffer;
  const Bounds bounds(access.region);
  const auto compare = [&](const RegionIndex& index) {
    for (auto at = index.by_offset.lower_bound(bounds.offsets.first - index.longest);
         at != index.by_offset.end() && at->first <= bounds.offsets.last; ++at) {
      if (!bounds.Meets(at->second.bounds)) continue;
      const InFlightDma& in_flight = at->second.dma;
      if (const auto overlap = FindOverlap(access.region, in_flight.region))
        visit(in_flight, *overlap);
    }
  };
  if (buffer.being_written.Meets(bounds.offsets)) compare(indices_[&buffer].second);
  if (access.writes && buffer.being_read.Meets(bounds.offsets)) compare(indices_[&buffer].first);
}

void InFlightDmas::ForEachOn(SemaphoreRef semaphore,
                             absl::FunctionRef<void(Buffer&, const InFlightDma&)> visit) {
  for (const Handle& handle : groups_[&*semaphore].handles) {
    visit(*handle.buffer, handle.dma());
  }
}

void InFlightDmas::Remove(SemaphoreRef semaphore) {
  SemaphoreGroup& group = groups_[&*semaphore];
  for (const Handle& handle : group.handles) {
    auto& [entries, longest] = *handle.index;
    spare_nodes_.push_back(entries.extract(handle.entry));
    if (entries.empty()) longest = 0;
  }
  for (const Handle& handle : group.handles) {
    const auto& [entries, longest] = *handle.index;
    *handle.hull =
        entries.empty() ? Hull() : Hull{entries.begin()->first, entries.rbegin()->first + longest};
  }
  group.handles.clear();
  group = {.handles = std::move(group.handles)};
}

// Whether the sender started the first uncovered DMA after its waits for the covered ones' sends.
bool InFlightDmas::WaitedForEarlierSends(const SemaphoreGroup& group) {
  const auto sender = [](const Handle& handle) -> const SenderInfo& {
    return handle.dma().remote->sender;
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
  const auto remote = [&](size_t i) { return group.handles[i].dma().remote.get(); };
  while (group.has_one_sender && group.covered + 1 < group.handles.size() &&
         remote(group.covered)->amount <= group.unexplained) {
    group.unexplained -= remote(group.covered++)->amount;
    if (!WaitedForEarlierSends(group)) continue;
    while (group.likely_completed < group.covered)
      remote(group.likely_completed++)->likely_completed = now;
  }
}

}  // namespace smalti::interp
