#include "interp/checks/race_wording.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "interp/exec/wording.h"

namespace smalti::interp {

namespace {

struct Wording {
  const char* happens;
  const char* label;
  const char* noun;  // Null if the author cannot put a wait just before it.
};

Wording WordingFor(const Access& access) {
  switch (access.kind) {
    case AccessKind::kDmaSource:
      return {"is read by one DMA", "read, by this DMA", "DMA"};
    case AccessKind::kDmaTarget:
      return {"is overwritten by one DMA", "write, by this DMA", "DMA"};
    case AccessKind::kFetch:
      if (access.writes) return {"moves to its next block", "the block moves", nullptr};
      return {"is fetched by the pipeline", "the pipeline fetches a block", nullptr};
    case AccessKind::kWriteBack:
      return {"is written back by the pipeline", "the pipeline writes a block back", nullptr};
    case AccessKind::kFree:
      return {"goes out of scope", "the scope ends", nullptr};
    default:
      if (access.writes) return {"is overwritten", "write", "write"};
      return {"is read", "read", "read"};
  }
}

bool IsDma(const Access& access) {
  return access.kind == AccessKind::kDmaSource || access.kind == AccessKind::kDmaTarget;
}

std::string Consequence(const Race& race) {
  const std::string target = race.flight.target.Describe();
  if (race.access.kind == AccessKind::kFree) {
    return race.flight.writes ? "the DMA could overwrite whatever is allocated next"
                              : target + " could receive whatever is allocated next";
  }
  if (!race.flight.writes) return target + " could receive the new data, or a mixture";
  return race.access.writes ? "either write could land last"
                            : "the read could see the old data, the new, or a mixture";
}

std::string Help(const Race& race) {
  if (race.with_itself) return "copy through another buffer";
  if (race.access.kind == AccessKind::kFree) return "wait for the DMA inside the scope";
  const char* noun = WordingFor(race.access).noun;
  if (noun == nullptr) return "wait for the DMA in the grid step that starts it";
  return absl::StrCat("wait on ", DescribeSemaphore(race.flight.semaphore), " before the ",
                      IsDma(race.access) ? "second DMA starts" : noun,
                      ", or correct the indices if the two were not meant to overlap");
}

// Whether both are lines of the kernel itself, and `later` is the lower.
bool IsBelow(const Core& core, Moment later, Moment earlier) {
  const auto& frames = core.program().sites[later.site];
  const auto& others = core.program().sites[earlier.site];
  return later.step == earlier.step && !frames.empty() && !others.empty() &&
         frames[0].file == others[0].file && frames[0].line > others[0].line &&
         frames.size() == 1 && others.size() == 1;
}

}  // namespace

void Span::Include(const Access& access) {
  if (access.buffer->spec != buffer_) return;
  first_ = std::min(first_, access.region.offset);
  last_ = std::max(last_, access.region.last());
}

std::string Span::Describe() const {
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

void WordRace(Finding& finding, const Core& core, const Race& race) {
  const BufferSpec& buffer = *race.access.buffer->spec;
  const Flight& flight = race.flight;
  const Wording wording = WordingFor(race.access);
  const std::string route =
      absl::StrCat("from ", flight.source.Describe(), " to ", flight.target.Describe());
  AddBuffer(finding, core, buffer);
  finding.context.push_back("both accesses cover " +
                            DescribeRange(buffer, race.overlap.first, race.overlap.last));
  finding.notes.push_back("on a TPU, " + Consequence(race));
  finding.help = Help(race);
  if (race.with_itself) {
    finding.message = absl::StrCat("a DMA within ", Quoted(buffer), " overwrites its own source");
    AddLabel(finding, core, race.at, "copies " + route);
    return;
  }
  finding.message = absl::StrCat(Quoted(buffer), " ", wording.happens, " while ",
                                 IsDma(race.access) ? "another" : "a DMA", " may still be ",
                                 flight.writes ? "writing" : "reading", " it");
  AddLabel(finding, core, race.at, wording.label);
  AddLabel(finding, core, flight.started,
           absl::StrCat(flight.writes ? "write" : "read", ", by ",
                        flight.merged ? "one of the DMAs " : "the DMA ", route, " that signals ",
                        DescribeSemaphore(flight.semaphore),
                        flight.merged ? ", first started here" : ""));
}

void AddPartialWait(Finding& finding, const Core& core, const Race& race, Moment wait,
                    int64_t dmas) {
  const std::string semaphore = DescribeSemaphore(race.flight.semaphore);
  AddLabel(finding, core, wait,
           absl::StrCat("this wait does not cover all that ", semaphore, " counts"));
  finding.help = dmas > 1 ? absl::StrCat(dmas, " DMAs share ", semaphore,
                                         ", which counts data from any of them: wait for all "
                                         "first, or give each its own semaphore")
                          : "describe the wait with the sizes that were copied";
}

void AddLateWait(Finding& finding, const Core& core, const Race& race, const char* how) {
  const Moment now = core.now();
  AddLabel(finding, core, now,
           absl::StrCat("too late: the ", how, " on ", DescribeSemaphore(race.flight.semaphore),
                        " that completes this DMA"));
  const char* noun = WordingFor(race.access).noun;
  if (noun == nullptr || !IsBelow(core, now, race.at)) return;
  finding.help =
      absl::StrCat("move the ", how, " on ", DescribeLine(core, now.site, race.at.site),
                   " above the ", noun, " on ", DescribeLine(core, race.at.site, race.at.site));
}

}  // namespace smalti::interp
