// The data that races leave in doubt. It is undefined, with its race as the origin, and the race's
// finding is withheld until such data decides something or leaves the kernel.
//
// Observers hear of an access before it happens, so marks that must follow it wait here. Their
// buffers are watched, and `Settle` applies them before the next access.
#ifndef SMALTI_INTERP_CHECKS_RACY_DATA_H_
#define SMALTI_INTERP_CHECKS_RACY_DATA_H_

#include <cstddef>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "interp/machine/core.h"
#include "interp/memory/runs.h"

namespace smalti::interp {

struct RaceTaints {
  Taint differing = 0;  // Its use is an error.
  Taint equal = 0;      // Both writes hold the same bits. A guess, which keeps them; a warning.

  bool operator==(const RaceTaints&) const = default;
};

class RacyData {
 public:
  struct Withheld {
    Finding* finding = nullptr;          // Null if it was added before.
    std::optional<RaceTaints> taints{};  // Absent if it had to be reported at once.
  };

  Withheld Withhold(Core& core, const FindingKey& key, absl::FunctionRef<void(Finding&)> word);
  // For a race whose data cannot be followed.
  Finding* Report(Core& core, const FindingKey& key, absl::FunctionRef<void(Finding&)> word);

  // For the access that is about to happen, and no later one.
  void MarkRead(Buffer& buffer, const DenseRuns& runs, Taint taint);
  // Compares what that access writes with what is there now.
  void MarkOverwritten(Buffer& buffer, const DenseRuns& runs, RaceTaints taints);
  void Mark(Buffer& buffer, const DenseRuns& runs, Taint taint);

  void Settle(const Buffer& buffer) {
    if (!marks_.empty()) SettleIf([&](const PendingMark& mark) { return mark.buffer == &buffer; });
  }
  // For a DMA that arrives, while others that do not overlap it may not have been copied yet.
  void SettleNear(const Access& access);
  void SettleAll() {
    if (!marks_.empty()) SettleIf([](const PendingMark&) { return true; });
  }

  // These report the races whose data is used.
  void NoteDecision(Core& core, const fault::UndefinedDecision& use);
  void NoteSend(const Access& source, DmaPayload& payload);
  void NoteOutput(const Buffer& output);

 private:
  struct Suspect {
    FindingLog* log;
    FindingKey key;
    RaceTaints taints;
    std::optional<Severity> reported{};
  };

  struct PendingMark {
    enum class Kind : uint8_t { kRestore, kCompare, kFill };

    Kind kind;
    Buffer* buffer;
    DenseRuns runs;
    RaceTaints taints;
    std::vector<Taint> old_taints{};
    std::vector<std::byte> old_data{};
  };

  // Null if the same one is waiting already.
  PendingMark* Defer(PendingMark mark);
  void SettleIf(absl::FunctionRef<bool(const PendingMark&)> is_due);
  static void Apply(const PendingMark& mark);
  Suspect* Find(const FindingKey& key);
  Suspect* SuspectOf(Taint taint);
  // Returns the finding if this is the use that makes it an error.
  Finding* Release(Taint taint);

  std::vector<Suspect> suspects_;
  std::vector<PendingMark> marks_;
};

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_CHECKS_RACY_DATA_H_
