// Catches an access that overlaps a DMA in flight, where either writes. A DMA is in flight from its
// start until its semaphore has been waited down to zero: the semaphore counts data, not copies, so
// none of several DMAs that share one is known to be done sooner. Overlap is exact, except that a
// masked store counts as the box around its mask, and a narrow bitcast view as its whole words.
// Misses an access after a read of the semaphore, which is taken for a poll that saw its DMAs end.
#include <algorithm>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/node_hash_map.h"
#include "interp/checks/checks.h"
#include "interp/checks/race_wording.h"

namespace smalti::interp {

namespace {

// Those of one buffer and direction, by their first offset.
struct Flights {
  std::multimap<int64_t, Flight> by_offset;
  int64_t longest = 0;
};

struct Ticket {
  Buffer* buffer;
  Flights* flights;
  std::multimap<int64_t, Flight>::iterator flight;
};

// A finding that still lacks the wait that came too late.
struct Unfinished {
  Finding* finding;
  Race race;
};

// What one semaphore stands for, since it was last zero.
struct Ledger {
  std::vector<Ticket> tickets;
  int64_t dmas = 0;
  Moment partial_wait;
  std::vector<Unfinished> unfinished;
};

class RaceCheck : public Check {
 public:
  using Check::Check;

  void OnAccess(const Access& access) override {
    auto& [reads, writes] = in_flight_[access.buffer];
    Compare(access, writes);
    if (access.writes) Compare(access, reads);
  }

  void OnDmaStart(const Dma& dma) override {
    if (dma.target_semaphore) ++LedgerOf(dma.target_semaphore).dmas;
    ++dmas_;
    // The source goes first, so that a copy onto itself is caught.
    Begin(dma, dma.source, dma.source_semaphore ? dma.source_semaphore : dma.target_semaphore);
    Begin(dma, dma.target, dma.target_semaphore);
  }

  void OnWait(SemaphoreRef semaphore, int64_t amount) override {
    if (semaphore->count <= 0) return Land(semaphore, "wait");
    if (amount != 0) LedgerOf(semaphore).partial_wait = core_.now();
  }

  // The count that was read included every DMA so far.
  void OnSemaphoreRead(SemaphoreRef semaphore) override { Land(semaphore, "read"); }

  void OnFree(Buffer& buffer) override {
    // What is still in flight on a semaphore that ends is a leak, which is reported as one.
    for (int64_t index = 0; index < std::ssize(buffer.semaphores); ++index) {
      if (buffer.semaphores[index].count != 0) Land({.buffer = &buffer, .index = index}, nullptr);
    }
    if (buffer.spec->role == Role::kScoped)
      core_.Announce(WholePlace(buffer), AccessKind::kFree, true);
  }

 private:
  // Past this many on one semaphore, flights are merged, so that memory does not grow with them.
  static constexpr size_t kMostKeptApart = 64;

  Ledger& LedgerOf(SemaphoreRef semaphore) { return ledgers_[&*semaphore]; }

  void Begin(const Dma& dma, const Access& side, SemaphoreRef semaphore) {
    Buffer& buffer = *side.buffer;
    if (buffer.watchers > 0) OnAccess(side);
    const bool constant = buffer.spec->space == Space::kHbm && !buffer.spec->written;
    if (constant || !semaphore) return;
    Flights& flights = side.writes ? in_flight_[&buffer].second : in_flight_[&buffer].first;
    Ledger& ledger = LedgerOf(semaphore);
    if (ledger.tickets.size() > kMostKeptApart && Absorb(flights, dma, side.region, semaphore))
      return;
    const auto flight = flights.by_offset.emplace(
        side.region.offset, Flight{side.region, side.writes, core_.now(), semaphore,
                                   Span(dma.source), Span(dma.target), dmas_});
    flights.longest = std::max(flights.longest, side.region.last() - side.region.offset);
    ledger.tickets.push_back({&buffer, &flights, flight});
    ++buffer.watchers;
  }

  // Into a flight of the same line and semaphore that it repeats or continues.
  bool Absorb(Flights& flights, const Dma& dma, const Region& region, SemaphoreRef semaphore) {
    auto at = flights.by_offset.upper_bound(region.offset);
    for (size_t tried = 0; at != flights.by_offset.begin() && tried < kMostKeptApart; ++tried) {
      Flight& flight = (--at)->second;
      if (&*flight.semaphore != &*semaphore || flight.started.site != core_.now().site) continue;
      if (flight.region == region) return true;
      if (!region.contiguous() || !flight.region.contiguous() ||
          flight.region.last() + 1 < region.offset)
        continue;
      const int64_t count = std::max(flight.region.last(), region.last()) - at->first + 1;
      flight.region = {.offset = at->first, .shape = {count}, .strides = {1}};
      flights.longest = std::max(flights.longest, count - 1);
      flight.source.Include(dma.source);
      flight.target.Include(dma.target);
      flight.merged = true;
      return true;
    }
    return false;
  }

  void Land(SemaphoreRef semaphore, const char* how) {
    Ledger& ledger = LedgerOf(semaphore);
    for (const Ticket& ticket : ledger.tickets) {
      ticket.flights->by_offset.erase(ticket.flight);
      if (ticket.flights->by_offset.empty()) ticket.flights->longest = 0;
      --ticket.buffer->watchers;
    }
    if (how != nullptr) {
      for (const Unfinished& unfinished : ledger.unfinished)
        AddLateWait(*unfinished.finding, core_, unfinished.race, how);
    }
    ledger.tickets.clear();
    ledger.unfinished.clear();
    ledger.dmas = 0;
    ledger.partial_wait = {};
  }

  void Compare(const Access& access, const Flights& flights) {
    const int64_t last = access.region.last();
    for (auto at = flights.by_offset.lower_bound(access.region.offset - flights.longest);
         at != flights.by_offset.end() && at->first <= last; ++at) {
      if (const auto overlap = FindOverlap(access.region, at->second.region))
        Report(access, at->second, *overlap);
    }
  }

  void Report(const Access& access, const Flight& flight, const Overlap& overlap) {
    Ledger& ledger = LedgerOf(flight.semaphore);
    const bool by_dma =
        access.kind == AccessKind::kDmaSource || access.kind == AccessKind::kDmaTarget;
    const Race race{.access = access,
                    .at = core_.now(),
                    .flight = flight,
                    .overlap = overlap,
                    .with_itself = by_dma && flight.number == dmas_};
    Finding* added = core_.log().Add({FindingKind::kRace, FirstOnLine(race.at.site),
                                      FirstOnLine(flight.started.site), access.buffer->spec},
                                     [&](Finding& finding) { WordRace(finding, core_, race); });
    if (added == nullptr || race.with_itself) return;
    if (ledger.partial_wait.happened()) {
      AddPartialWait(*added, core_, race, ledger.partial_wait, ledger.dmas);
    } else {
      ledger.unfinished.push_back({added, race});
    }
  }

  // Several accesses on one line make one finding.
  SiteId FirstOnLine(SiteId site) {
    const auto& sites = core_.program().sites;
    const auto same_line = [](const SourceLocation& a, const SourceLocation& b) {
      return a.line == b.line && a.file == b.file;
    };
    const auto [entry, is_new] = first_on_line_.try_emplace(site, site);
    if (!is_new) return entry->second;
    for (const auto& [other, first] : first_on_line_) {
      if (other != site && std::ranges::equal(sites[other], sites[site], same_line))
        return entry->second = first;
    }
    return site;
  }

  int64_t dmas_ = 0;
  std::map<SiteId, SiteId> first_on_line_;
  absl::node_hash_map<Buffer*, std::pair<Flights, Flights>> in_flight_;  // Reads, then writes.
  absl::node_hash_map<const Semaphore*, Ledger> ledgers_;
};

}  // namespace

std::unique_ptr<Observer> MakeRaceCheck(Core& core) { return std::make_unique<RaceCheck>(core); }

}  // namespace smalti::interp
