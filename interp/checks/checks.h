// The checks. Each is an observer, whose file opens with what it catches and misses.
#ifndef SMALTI_INTERP_CHECKS_CHECKS_H_
#define SMALTI_INTERP_CHECKS_CHECKS_H_

#include <memory>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "interp/base/options.h"
#include "interp/machine/core.h"
#include "interp/machine/observer.h"

namespace smalti::interp {

void AddChecks(Core& core, const CheckSet& checks);

// Each may be null, if the kernel has nothing for it to check.
std::unique_ptr<Observer> MakeAnnotationCheck(Core& core);
std::unique_ptr<Observer> MakeAssertionCheck(Core& core);
std::unique_ptr<Observer> MakeAssumptionCheck(Core& core);
std::unique_ptr<Observer> MakeBoundsCheck(Core& core);
std::unique_ptr<Observer> MakeEarlyFetchCheck(Core& core);
std::unique_ptr<Observer> MakeIndependentLoopCheck(Core& core);
std::unique_ptr<Observer> MakeInputWriteCheck(Core& core);
std::unique_ptr<Observer> MakeLeakCheck(Core& core);
std::unique_ptr<Observer> MakeMemoryLimitCheck(Core& core);
std::unique_ptr<Observer> MakeNanCheck(Core& core);
std::unique_ptr<Observer> MakeRaceCheck(Core& core);
std::unique_ptr<Observer> MakeRacyDataTracker(Core& core);
std::unique_ptr<Observer> MakeRevisitCheck(Core& core);
// These two follow the same undefined values: those from loads outside a buffer, and all others.
std::unique_ptr<Observer> MakeStrayLoadCheck(Core& core);
std::unique_ptr<Observer> MakeUninitializedCheck(Core& core);

// For a core that communicates with no other, and whose wait nothing can end.
void ReportDeadlock(Core& core);

class Check : public Observer {
 public:
  explicit Check(Core& core) : core_(core) {}

 protected:
  Core& core_;
};

// What is undefined in these windows is explained better by their `output-revisit`.
struct Revisited {
  absl::flat_hash_set<const BufferSpec*> windows;
};

// The core's windows, locals and arrays that have the flag.
std::vector<Buffer*> BuffersThatAre(Core& core, bool BufferSpec::* flag);

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_CHECKS_CHECKS_H_
