#include "interp/checks/checks.h"

#include <array>
#include <utility>

namespace smalti::interp {

std::vector<Buffer*> BuffersThatAre(Core& core, bool BufferSpec::* flag) {
  std::vector<Buffer*> buffers;
  const auto add = [&](Buffer& buffer) {
    if (buffer.spec->*flag) buffers.push_back(&buffer);
  };
  const Program& program = core.program();
  for (int i = 0; i < std::ssize(program.windows); ++i) add(core.window(i).buffer());
  for (int i = 0; i < std::ssize(program.locals); ++i) add(core.local(i));
  for (int i = 0; i < std::ssize(program.arrays); ++i) add(core.array(i));
  return buffers;
}

void AddChecks(Core& core, const CheckSet& checks) {
  using Make = std::unique_ptr<Observer> (*)(Core&);
  static constexpr auto kChecks = std::to_array<std::pair<FindingKind, Make>>({
      {FindingKind::kMemoryLimit, MakeMemoryLimitCheck},
      {FindingKind::kOutOfBounds, MakeBoundsCheck},
      {FindingKind::kRace, MakeRaceCheck},
      {FindingKind::kRace, MakeEarlyFetchCheck},
      {FindingKind::kOutOfBounds, MakeStrayLoadCheck},
      {FindingKind::kUninitialized, MakeUninitializedCheck},
      {FindingKind::kSemaphoreLeak, MakeLeakCheck},
      {FindingKind::kOutputRevisit, MakeRevisitCheck},
      {FindingKind::kFalseAssumption, MakeAssumptionCheck},
      {FindingKind::kFalseAssumption, MakeAnnotationCheck},
      {FindingKind::kFalseAssumption, MakeIndependentLoopCheck},
      {FindingKind::kInputWrite, MakeInputWriteCheck},
      {FindingKind::kAssertion, MakeAssertionCheck},
      {FindingKind::kNan, MakeNanCheck},
  });
  // It settles what is undefined before the others look.
  if (Has(checks, FindingKind::kRace) || Has(checks, FindingKind::kFalseAssumption))
    core.AddObserver(MakeRacyDataTracker(core));
  for (const auto& [kind, make] : kChecks) {
    if (std::unique_ptr<Observer> check = Has(checks, kind) ? make(core) : nullptr)
      core.AddObserver(std::move(check));
  }
}

}  // namespace smalti::interp
