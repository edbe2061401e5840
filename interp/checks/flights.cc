#include "interp/checks/flights.h"

#include <algorithm>
#include <span>

#include "interp/exec/wording.h"

namespace smalti::interp {

namespace {

// Past this many on one semaphore, flights are merged, so that memory does not grow with them.
constexpr size_t kMostFlightsKeptApart = 64;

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

void Flights::Add(Buffer& buffer, Flight flight, const Dma* dma) {
  Lane& lane = flight.writes ? lanes_[&buffer].second : lanes_[&buffer].first;
  Ledger& ledger = ledgers_[&*flight.semaphore];
  const Crossing* crossing = flight.crossing.get();
  ledger.has_one_sender =
      ledger.has_one_sender && flight.writes && crossing != nullptr &&
      (ledger.tickets.empty() || ledger.tickets[0].flight->second.crossing->peer == crossing->peer);
  const bool may_merge = dma != nullptr && crossing == nullptr;
  if (may_merge && ledger.tickets.size() > kMostFlightsKeptApart && Absorb(lane, flight, *dma))
    return;
  const int64_t offset = flight.region.offset;
  lane.longest = std::max(lane.longest, flight.region.last() - offset);
  ledger.tickets.push_back({&buffer, &lane, lane.by_offset.emplace(offset, std::move(flight))});
  ++buffer.watchers;
}

bool Flights::Absorb(Lane& lane, const Flight& added, const Dma& dma) {
  const Region& region = added.region;
  auto at = lane.by_offset.upper_bound(region.offset);
  for (size_t tried = 0; at != lane.by_offset.begin() && tried < kMostFlightsKeptApart; ++tried) {
    Flight& flight = (--at)->second;
    if (&*flight.semaphore != &*added.semaphore || flight.started.site != added.started.site ||
        flight.crossing != nullptr || flight.manner != added.manner) {
      continue;
    }
    if (flight.region == region) return true;
    if (!region.contiguous() || !flight.region.contiguous() ||
        flight.region.last() + 1 < region.offset) {
      continue;
    }
    const int64_t count = std::max(flight.region.last(), region.last()) - at->first + 1;
    flight.region = {.offset = at->first, .shape = {count}, .strides = {1}};
    lane.longest = std::max(lane.longest, count - 1);
    flight.source.Include(dma.source);
    flight.target.Include(dma.target);
    flight.merged = true;
    return true;
  }
  return false;
}

void Flights::ForEachConflict(const Access& access,
                              absl::FunctionRef<void(const Flight&, const Overlap&)> visit) {
  const int64_t last = access.region.last();
  const auto compare = [&](const Lane& lane) {
    for (auto at = lane.by_offset.lower_bound(access.region.offset - lane.longest);
         at != lane.by_offset.end() && at->first <= last; ++at) {
      if (const auto overlap = FindOverlap(access.region, at->second.region))
        visit(at->second, *overlap);
    }
  };
  const auto& [reads, writes] = lanes_[access.buffer];
  compare(writes);
  if (access.writes) compare(reads);
}

void Flights::ForEachOn(SemaphoreRef semaphore,
                        absl::FunctionRef<void(Buffer&, const Flight&)> visit) {
  for (const Ticket& ticket : ledgers_[&*semaphore].tickets) {
    visit(*ticket.buffer, ticket.flight->second);
  }
}

void Flights::Remove(SemaphoreRef semaphore) {
  Ledger& ledger = ledgers_[&*semaphore];
  for (const Ticket& ticket : ledger.tickets) {
    ticket.lane->by_offset.erase(ticket.flight);
    if (ticket.lane->by_offset.empty()) ticket.lane->longest = 0;
    --ticket.buffer->watchers;
  }
  ledger.tickets.clear();
  ledger = {.tickets = std::move(ledger.tickets)};
}

// Whether the sender started the first uncovered DMA after its waits for the covered ones' sends.
bool Flights::WaitedForEarlierSends(const Ledger& ledger) {
  const auto provenance = [](const Ticket& ticket) -> const Provenance& {
    return ticket.flight->second.crossing->provenance;
  };
  const Provenance& next = provenance(ledger.tickets[ledger.covered]);
  const auto earlier =
      std::span(ledger.tickets).first(ledger.covered).subspan(ledger.likely_landed);
  return !next.many_unwaited && std::ranges::none_of(next.unwaited, [&](int64_t number) {
    return std::ranges::binary_search(
        earlier, number, {}, [&](const Ticket& ticket) { return provenance(ticket).number; });
  });
}

void Flights::NotePartialWait(SemaphoreRef semaphore, int64_t amount, Stamp now) {
  Ledger& ledger = ledgers_[&*semaphore];
  ledger.unexplained += amount;
  const auto crossing = [&](size_t i) { return ledger.tickets[i].flight->second.crossing.get(); };
  while (ledger.has_one_sender && ledger.covered + 1 < ledger.tickets.size() &&
         crossing(ledger.covered)->amount <= ledger.unexplained) {
    ledger.unexplained -= crossing(ledger.covered++)->amount;
    if (!WaitedForEarlierSends(ledger)) continue;
    while (ledger.likely_landed < ledger.covered)
      crossing(ledger.likely_landed++)->likely_landed = now;
  }
}

}  // namespace smalti::interp
