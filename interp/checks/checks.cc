#include "interp/checks/checks.h"

#include <array>
#include <utility>

namespace smalti::interp {

void AddChecks(Core& core, const CheckSet& checks) {
  using Make = std::unique_ptr<Observer> (*)(Core&);
  static constexpr auto kChecks = std::to_array<std::pair<FindingKind, Make>>({
      {FindingKind::kMemoryLimit, MakeMemoryLimitCheck},
      {FindingKind::kOutOfBounds, MakeBoundsCheck},
      {FindingKind::kOutOfBounds, MakeStrayLoadCheck},
      {FindingKind::kUninitialized, MakeUninitializedCheck},
      {FindingKind::kRace, MakeRaceCheck},
      {FindingKind::kRace, MakeEarlyFetchCheck},
      {FindingKind::kSemaphoreLeak, MakeLeakCheck},
      {FindingKind::kOutputRevisit, MakeRevisitCheck},
      {FindingKind::kFalseAssumption, MakeAssumptionCheck},
      {FindingKind::kAssertion, MakeAssertionCheck},
      {FindingKind::kNan, MakeNanCheck},
  });
  for (const auto& [kind, make] : kChecks) {
    if (Has(checks, kind)) core.AddObserver(make(core));
  }
}

}  // namespace smalti::interp
