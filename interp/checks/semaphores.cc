// Catches a semaphore that is not zero when its life ends, which includes every DMA that is not
// waited for in full, and a wait that nothing can end.
// Misses a loop that waits for memory, not a semaphore, to change; Ctrl-C shows where that is.
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "interp/checks/checks.h"
#include "interp/machine/wording.h"

namespace smalti::interp {

namespace {

void AddHistory(Finding& finding, const Core& core, SemaphoreRef semaphore) {
  if (semaphore->last_signal.happened()) {
    AddLabel(
        finding, core, semaphore->last_signal,
        semaphore.buffer->spec->counts_bytes ? "the last DMA that signals it" : "the last signal");
  }
  if (semaphore->last_wait.happened()) {
    AddLabel(finding, core, semaphore->last_wait, "the last wait on it that ended");
  }
}

// The later semaphores of its array that the same line has left above zero.
void AddFellowLeaks(Finding& finding, SemaphoreRef first) {
  constexpr size_t kMostListed = 4;
  std::vector<std::string> names;
  for (SemaphoreRef other = first; ++other.index < std::ssize(first.buffer->semaphores);) {
    if (other->count == 0 || other->last_signal.site != first->last_signal.site) continue;
    names.push_back(names.size() < kMostListed ? DescribeSemaphore(other) : "and more");
    if (names.size() > kMostListed) break;
  }
  if (!names.empty()) finding.context.push_back("not zero either: " + absl::StrJoin(names, ", "));
}

// Another semaphore of the same kind that holds just what the wait asks for.
SemaphoreRef FindMistakenFor(Core& core, SemaphoreRef awaited, int64_t amount) {
  for (int local = 0; local < std::ssize(core.program().locals); ++local) {
    Buffer& buffer = core.local(local);
    if (buffer.spec->counts_bytes != awaited.buffer->spec->counts_bytes) continue;
    for (int64_t index = 0; index < std::ssize(buffer.semaphores); ++index) {
      if (buffer.semaphores[index].count == amount) return {.buffer = &buffer, .index = index};
    }
  }
  return {};
}

const char* DeadlockHelp(SemaphoreRef semaphore) {
  if (!semaphore.buffer->spec->counts_bytes)
    return "signal the semaphore first, by at least as much";
  return semaphore->count == 0
             ? "start the DMA first, with this semaphore and under the same condition"
             : "a DMA semaphore counts data: describe the wait with the sizes that were copied";
}

class LeakCheck : public Check {
 public:
  using Check::Check;

  void OnFree(Buffer& buffer) override {
    for (int64_t index = 0; index < std::ssize(buffer.semaphores); ++index) {
      if (buffer.semaphores[index].count != 0) Report({.buffer = &buffer, .index = index});
    }
  }

 private:
  void Report(SemaphoreRef semaphore) {
    const BufferSpec& spec = *semaphore.buffer->spec;
    core_.log().Add(
        {FindingKind::kSemaphoreLeak, semaphore->last_signal.site, kCallSite, &spec},
        [&](Finding& finding) {
          finding.message =
              absl::StrCat("`", DescribeSemaphore(semaphore), "` still holds ",
                           DescribeAmount(semaphore, semaphore->count), " when ",
                           spec.role == Role::kScoped ? "its scope" : "the kernel", " ends");
          AddBuffer(finding, core_, spec);
          AddFellowLeaks(finding, semaphore);
          AddHistory(finding, core_, semaphore);
          finding.notes.emplace_back(
              "on a TPU, this halts the core or, with semaphore checks off, lets a later kernel's "
              "wait end early");
          finding.help =
              spec.counts_bytes
                  ? "wait for each DMA that starts, under the same condition and for the same size"
                  : "make the waits add up to the signals";
        });
  }
};

}  // namespace

std::unique_ptr<Observer> MakeLeakCheck(Core& core) { return std::make_unique<LeakCheck>(core); }

void ReportDeadlock(Core& core) {
  const auto& [semaphore, amount, polling] = core.wait();
  const BufferSpec& spec = *semaphore.buffer->spec;
  core.log().Add({FindingKind::kDeadlock, core.now().site}, [&](Finding& finding) {
    const std::string holds = DescribeAmount(semaphore, semaphore->count);
    finding.message = absl::StrCat(polling ? "the loop that polls `" : "the wait on `",
                                   DescribeSemaphore(semaphore), "` can never end");
    AddBuffer(finding, core, spec);
    finding.context.push_back(absl::StrCat("it holds ", holds, ", and nothing is in flight"));
    AddLabel(
        finding, core, core.now(),
        polling ? "reads it again and again" : "waits for " + DescribeAmount(semaphore, amount));
    AddHistory(finding, core, semaphore);
    finding.notes.emplace_back("on a TPU, the kernel hangs");
    finding.help = DeadlockHelp(semaphore);
    if (polling || semaphore->count != 0) return;
    if (const SemaphoreRef other = FindMistakenFor(core, semaphore, amount)) {
      const std::string name = DescribeSemaphore(other);
      AddLabel(finding, core, other->last_signal,
               absl::StrCat("signals ", name, ", which holds that much"));
      absl::StrAppend(&finding.help, "; or wait on ", name, ", if that was meant");
    }
  });
  core.Halt();
}

}  // namespace smalti::interp
