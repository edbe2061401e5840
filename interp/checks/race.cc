// Catches an access that overlaps a DMA in flight, where either writes. A DMA is in flight from its
// start until its semaphore has been waited down to zero: the semaphore counts data, not copies, so
// none of several DMAs that share one is known to be done sooner. Overlap is exact, except that a
// masked store counts as the box around its mask, and a narrow bitcast view as its whole words.
// Misses races with the pipeline's own early fetches of an input that is aliased to an output.
#include <algorithm>
#include <map>
#include <vector>

#include "absl/container/node_hash_map.h"
#include "absl/strings/str_cat.h"
#include "interp/checks/checks.h"
#include "interp/exec/wording.h"

namespace smalti::interp {

namespace {

// A ref's elements, kept for the wording alone.
struct Span {
  const BufferSpec* buffer = nullptr;
  int64_t first = 0;
  int64_t last = 0;

  std::string Describe() const {
    return last - first + 1 == Product(buffer->shape) ? buffer->name
                                                      : DescribeRange(*buffer, first, last);
  }
};

Span SpanOf(const Access& access) {
  return {access.buffer->spec, access.region.offset, access.region.last()};
}

// One side of a DMA in flight.
struct Flight {
  Region region;
  bool writes;
  Moment started;
  SemaphoreRef semaphore;
  Span source;
  Span target;
};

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
  SiteId access;
  const char* verb;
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
    if (ledger.tickets.size() > kMostKeptApart && Absorb(flights, side.region, semaphore)) return;
    const auto flight = flights.by_offset.emplace(
        side.region.offset, Flight{side.region, side.writes, core_.now(), semaphore,
                                   SpanOf(dma.source), SpanOf(dma.target)});
    flights.longest = std::max(flights.longest, side.region.last() - side.region.offset);
    ledger.tickets.push_back({&buffer, &flights, flight});
    ++buffer.watchers;
  }

  // Into a flight of the same line and semaphore that it repeats or continues.
  bool Absorb(Flights& flights, const Region& region, SemaphoreRef semaphore) {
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
        AddLateWait(unfinished, semaphore, how);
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

  struct Wording {
    const char* happens;
    const char* verb;
  };

  static Wording WordingFor(const Access& access) {
    switch (access.kind) {
      case AccessKind::kDmaSource:
        return {"is read by one DMA", "DMA's read"};
      case AccessKind::kDmaTarget:
        return {"is overwritten by one DMA", "DMA's write"};
      case AccessKind::kFetch:
        return {access.writes ? "moves to its next block" : "is fetched by the pipeline",
                "pipeline's fetch"};
      case AccessKind::kWriteBack:
        return {"is written back by the pipeline", "pipeline's write-back"};
      case AccessKind::kFree:
        return {"goes out of scope", "end of the scope"};
      default:
        return access.writes ? Wording{"is overwritten", "write"} : Wording{"is read", "read"};
    }
  }

  void Report(const Access& access, const Flight& flight, const Overlap& overlap) {
    const BufferSpec& buffer = *access.buffer->spec;
    const Moment now = core_.now();
    const Wording wording = WordingFor(access);
    Ledger& ledger = LedgerOf(flight.semaphore);
    Finding* added = core_.log().Add(
        {FindingKind::kRace, now.site, flight.started.site, &buffer}, [&](Finding& finding) {
          const bool two_dmas =
              access.kind == AccessKind::kDmaSource || access.kind == AccessKind::kDmaTarget;
          const std::string semaphore = DescribeSemaphore(flight.semaphore);
          finding.message = absl::StrCat(Quoted(buffer), " ", wording.happens, " while ",
                                         two_dmas ? "another" : "a DMA", " may still be ",
                                         flight.writes ? "writing" : "reading", " it");
          AddBuffer(finding, core_, buffer);
          finding.context.push_back("both accesses cover " +
                                    DescribeRange(buffer, overlap.first, overlap.last));
          AddLabel(finding, core_, now, wording.verb);
          AddLabel(finding, core_, flight.started,
                   absl::StrCat(flight.writes ? "write" : "read", ", by the DMA from ",
                                flight.source.Describe(), " to ", flight.target.Describe(),
                                " that signals ", semaphore));
          finding.notes.push_back(Consequence(access, flight));
          finding.help = absl::StrCat("wait on ", semaphore, " before the ", wording.verb);
          if (!ledger.partial_wait.happened()) return;
          AddLabel(finding, core_, ledger.partial_wait,
                   "this wait does not cover all that the semaphore counts");
          finding.help = ledger.dmas > 1
                             ? absl::StrCat(ledger.dmas, " DMAs share ", semaphore,
                                            ", which counts data from any of them: wait for all "
                                            "first, or give each its own semaphore")
                             : "describe the wait with the sizes that were copied";
        });
    if (added != nullptr && !ledger.partial_wait.happened())
      ledger.unfinished.push_back({added, now.site, wording.verb});
  }

  static std::string Consequence(const Access& access, const Flight& flight) {
    if (!flight.writes) {
      return absl::StrCat("on a TPU, ", flight.target.Describe(),
                          " could receive the new data, or a mixture");
    }
    return access.writes ? "on a TPU, either write could land last"
                         : "on a TPU, the read could see the old data, the new, or a mixture";
  }

  void AddLateWait(const Unfinished& unfinished, SemaphoreRef semaphore, const char* how) {
    const Moment now = core_.now();
    AddLabel(*unfinished.finding, core_, now,
             absl::StrCat("the ", how, " on ", DescribeSemaphore(semaphore),
                          " that completes this DMA comes after the ", unfinished.verb));
    if (core_.program().sites[now.site].empty() || core_.program().sites[unfinished.access].empty())
      return;
    unfinished.finding->help =
        absl::StrCat("move the ", how, " on ", DescribeLine(core_, now.site, unfinished.access),
                     " ahead of the ", unfinished.verb, " on ",
                     DescribeLine(core_, unfinished.access, unfinished.access));
  }

  absl::node_hash_map<Buffer*, std::pair<Flights, Flights>> in_flight_;  // Reads, then writes.
  absl::node_hash_map<const Semaphore*, Ledger> ledgers_;
};

}  // namespace

std::unique_ptr<Observer> MakeRaceCheck(Core& core) { return std::make_unique<RaceCheck>(core); }

}  // namespace smalti::interp
