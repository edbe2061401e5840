#include "interp/checks/race_wording.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "interp/machine/wording.h"

namespace smalti::interp {

namespace {

struct RaceWording {
  const char* happens;
  const char* label;
  const char* noun;  // Null if the author cannot put a wait just before it.
};

RaceWording WordingFor(const Access& access) {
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

std::string Consequence(const Race& race) {
  const std::string target = race.in_flight.target.Describe();
  if (race.access.kind == AccessKind::kFree) {
    return race.in_flight.writes ? "the DMA could overwrite whatever is allocated next"
                                 : target + " could receive whatever is allocated next";
  }
  if (!race.in_flight.writes) return target + " could receive the new data, or a mixture";
  return race.access.writes ? "either write could land last"
                            : "the read could see the old data, the new, or a mixture";
}

constexpr const char* kSignalFirst =
    "have the owner of the buffer signal the sender once it is free, and the sender wait for that "
    "before it starts the DMA";

std::string Help(const Core& core, const Race& race) {
  const ProgramPoint now = core.now();
  const auto is_foreign = [&](ProgramPoint at) {
    return at.device != now.device || at.core != now.core;
  };
  if (is_foreign(race.at)) return kSignalFirst;
  if (race.with_itself) return "copy through another buffer";
  if (race.access.kind == AccessKind::kFree) return "wait for the DMA inside the scope";
  const char* noun = WordingFor(race.access).noun;
  if (noun == nullptr) return "wait for the DMA in the grid step that starts it";
  return absl::StrCat("wait on ", DescribeSemaphore(race.in_flight.semaphore), " before the ",
                      IsDma(race.access) ? "second DMA starts" : noun,
                      race.in_flight.writes && race.in_flight.remote != nullptr
                          ? absl::StrCat("; or, if the DMA must come later, ", kSignalFirst)
                          : ", or correct the indices if the two were not meant to overlap");
}

// Whether both are lines of the kernel itself, and `later` is the lower.
bool IsBelow(const Core& core, ProgramPoint later, ProgramPoint earlier) {
  const auto& frames = FramesOf(core, later.site);
  const auto& others = FramesOf(core, earlier.site);
  return later.step == earlier.step && later.device == earlier.device &&
         later.core == earlier.core && !frames.empty() && !others.empty() &&
         frames[0].file == others[0].file && frames[0].line > others[0].line &&
         frames.size() == 1 && others.size() == 1;
}

}  // namespace

void WordRace(Finding& finding, const Core& core, const Race& race) {
  const BufferSpec& buffer = *race.access.buffer->spec;
  const InFlightDma& in_flight = race.in_flight;
  const RaceWording wording = WordingFor(race.access);
  const std::string route =
      absl::StrCat("from ", in_flight.source.Describe(), " to ", in_flight.target.Describe());
  AddBuffer(finding, core, buffer);
  finding.context.push_back("both accesses cover " +
                            DescribeRange(buffer, race.overlap.first, race.overlap.last));
  finding.notes.push_back("on a TPU, " + Consequence(race));
  finding.help = Help(core, race);
  if (race.with_itself) {
    finding.message = absl::StrCat("a DMA within ", Quoted(buffer), " overwrites its own source");
    AddLabel(finding, core, race.at, "copies " + route);
    return;
  }
  finding.message = absl::StrCat(Quoted(buffer), " ", wording.happens, " while ",
                                 IsDma(race.access) ? "another" : "a DMA", " may still be ",
                                 in_flight.writes ? "writing" : "reading", " it");
  AddLabel(finding, core, race.at, wording.label);
  AddLabel(finding, core, in_flight.started,
           absl::StrCat(in_flight.writes ? "write" : "read", ", by ",
                        in_flight.merged ? "one of the DMAs " : "the DMA ", route, " that signals ",
                        DescribeSemaphore(in_flight.semaphore),
                        in_flight.merged ? ", first started here" : ""));
}

void WordUnordered(Finding& finding, const Core& core, const Access& access, ProgramPoint at,
                   const Message* message, const PastAccess& past, const Hull& overlap) {
  const BufferSpec& buffer = *access.buffer->spec;
  const char* earlier = past.access.writes ? "write" : "read";
  finding.message =
      message != nullptr
          ? absl::StrCat("nothing orders the DMA from ", DescribeCore(at.device, at.core), " into ",
                         Quoted(buffer), " after a ", earlier, " of it")
          : absl::StrCat("one core ", access.writes ? "writes " : "reads ", Quoted(buffer),
                         " while another may be ", past.access.writes ? "writing" : "reading",
                         " it");
  AddBuffer(finding, core, buffer);
  finding.context.push_back("both accesses cover " +
                            DescribeRange(buffer, overlap.first, overlap.last));
  AddLabel(finding, core, at, WordingFor(access).label);
  AddLabel(finding, core, past.at, WordingFor(past.access).label);
  finding.notes.emplace_back(
      access.writes && past.access.writes
          ? "on a TPU, either write could land last"
          : "on a TPU, the read could see the old data, the new, or a mixture");
  if (message != nullptr) {
    finding.help = kSignalFirst;
  } else if (core.program().is_sparse()) {
    finding.help =
        "give each subcore its own part, or put a plsc.subcore_barrier between the two; different "
        "SparseCores need a semaphore";
  } else if (core.device_state().call().steps() == std::ssize(core.device_state().cores)) {
    finding.help =
        "each point of the grid has its own core: give each its own part, or put a "
        "pltpu.core_barrier between the two";
  } else {
    finding.help =
        "the chip's cores split a \"parallel\" axis: make it \"arbitrary\" if its steps depend on "
        "one another";
  }
}

void WordEarlyArrival(Finding& finding, const Core& core, const Message& message,
                      const BufferSpec& reached) {
  const bool is_dma = message.transfer != nullptr;
  const std::string owner = DescribeCore(core.now().device, -1);
  finding.message =
      absl::StrCat(is_dma ? "a DMA" : "a signal", " from ", DescribeCore(message.sent.device, -1),
                   " may reach ", Quoted(reached), " before ", owner, " has entered the kernel");
  AddBuffer(finding, core, reached);
  AddLabel(finding, message.sent,
           absl::StrCat(is_dma ? "started" : "sent", " with no word from ", owner));
  finding.notes.push_back(absl::StrCat("on a TPU, the ", is_dma ? "memory" : "semaphore",
                                       " may still belong to whatever runs before the kernel"));
  finding.help =
      "have each device signal the barrier semaphore of all that send to it, and wait on its own "
      "before it sends";
}

void AddOvertaking(Finding& finding) {
  finding.severity = Severity::kWarning;
  finding.notes.emplace_back(
      "this needs a DMA to overtake an earlier one of the same sender, who had waited for that "
      "one's send; a TPU is not documented to rule it out");
  finding.help = "give DMAs that may be in flight together their own receive semaphores";
}

void AddStraySignal(Finding& finding, const SenderInfo& sender) {
  if (!sender.stray_signal.happened()) return;
  AddLabel(finding, sender.stray_signal,
           "this signal, of another call, opened the sender's barrier");
  finding.help +=
      "; kernels that meet different peers need different collective_ids, and a kernel that is "
      "called again may need a second barrier";
}

void AddPartialWait(Finding& finding, const Core& core, const Race& race, ProgramPoint wait,
                    int64_t dmas) {
  const std::string semaphore = DescribeSemaphore(race.in_flight.semaphore);
  AddLabel(finding, core, wait,
           absl::StrCat("this wait does not cover all that ", semaphore, " counts"));
  finding.help = dmas > 1 ? absl::StrCat(dmas, " DMAs share ", semaphore,
                                         ", which counts data from any of them: wait for all "
                                         "first, or give each its own semaphore")
                          : "describe the wait with the sizes that were copied";
}

void AddLateWait(Finding& finding, const Core& core, const Race& race, const char* how,
                 bool is_next) {
  const ProgramPoint now = core.now();
  AddLabel(finding, core, now,
           absl::StrCat("too late: the ", how, " on ", DescribeSemaphore(race.in_flight.semaphore),
                        " that completes this DMA"));
  const char* noun = WordingFor(race.access).noun;
  if (noun == nullptr || !is_next || !IsBelow(core, now, race.at)) return;
  if (race.in_flight.remote != nullptr && race.in_flight.writes && race.access.writes) return;
  finding.help =
      absl::StrCat("move the ", how, " on ", DescribeLine(core, now.site, race.at.site),
                   " above the ", noun, " on ", DescribeLine(core, race.at.site, race.at.site));
}

}  // namespace smalti::interp
