// One TensorCore. All of its state is here and none on the host's stack, so it can stop at a wait
// and be resumed later.
#ifndef SMALTI_INTERP_EXEC_CORE_H_
#define SMALTI_INTERP_EXEC_CORE_H_

#include <atomic>
#include <cstdint>
#include <deque>
#include <memory>
#include <vector>

#include "interp/exec/breakpoints.h"
#include "interp/exec/call.h"
#include "interp/exec/finding_log.h"
#include "interp/exec/observer.h"
#include "interp/exec/origins.h"
#include "interp/exec/program.h"
#include "interp/exec/values.h"
#include "interp/exec/window.h"
#include "interp/memory/buffer.h"
#include "interp/memory/place.h"
#include "interp/memory/ref.h"

namespace smalti::interp {

class Core {
 public:
  enum class State : uint8_t { kRunning, kWaiting, kHalted, kInterrupted, kDone };

  struct Wait {
    SemaphoreRef semaphore;
    int64_t amount = 0;
    bool polling = false;  // It reads the semaphore in a loop instead of waiting for an amount.
  };

  // A core that is given `abandon` is speculative: it runs a part of the grid beside others, and
  // sets the flag on anything whose outcome might depend on the steps before.
  explicit Core(Call& call, std::atomic<bool>* abandon = nullptr);
  Core(const Core&) = delete;
  Core& operator=(const Core&) = delete;

  void AddObserver(std::unique_ptr<Observer> observer);

  // Takes on the steps from `begin` to `end`, with fresh scratch.
  void Start(int64_t begin, int64_t end);
  State Resume();
  // For when other cores have run this one's steps.
  void SkipSteps() { next_step_ = end_step_; }
  // Makes the results final, once the whole grid has run or cannot go on.
  void Finish();

  // The block indices of all outputs at a step. Not while the core is in the middle of its steps.
  std::vector<Dims> OutputIndicesAt(int64_t step);
  bool operands_defined() const { return operands_defined_; }

  // What ops and observers use.

  const Program& program() const { return program_; }
  const RunOptions& options() const { return call_.options(); }
  const Dims& grid() const { return call_.grid(); }
  int threads() const { return speculative() ? 1 : options().threads; }
  bool speculative() const { return abandon_ != nullptr; }

  ScalarValue& scalar(Slot slot) { return scalars_[slot]; }
  Block& block(Slot slot) { return blocks_[slot]; }
  Ref& ref(Slot slot) { return refs_[slot]; }
  Buffer& array(int index) { return arrays_[index]; }
  Buffer& local(int index) { return locals_[index]; }
  Origins& origins() { return origins_; }
  const Breakpoints& breakpoints() const { return breakpoints_; }
  FindingLog& log() { return log_; }

  Moment now() const { return {.site = site_, .step = step_}; }
  // The step whose body ran last.
  int64_t last_step() const { return last_step_; }
  void set_site(SiteId site) { site_ = site; }

  template <typename Hook, typename... Arguments>
  void Notify(Hook hook, Arguments&&... arguments) {
    for (const auto& observer : observers_) (observer.get()->*hook)(arguments...);
  }
  void Announce(const Place& place, AccessKind kind, bool writes) {
    if (place.buffer->watchers == 0 || place.region.empty()) return;
    Notify(&Observer::OnAccess, Access{place.buffer, Footprint(place), kind, writes});
  }
  void RequireDefined(Taint taint, Decision decision) {
    if (taint != 0 && !halted()) Notify(&Observer::OnUndefinedDecision, taint, decision);
  }

  // Gives loaded values that point into the place their own copy. Those in `spared` are left alone
  // if they are exactly the place's elements.
  void PrepareWrite(const Place& place, std::span<const Slot> spared = {});
  void Allocate(int local);
  void Free(int local);

  void Halt();
  bool halted() const { return state_ == State::kHalted; }
  // Stops at the current instruction, which runs again when the core is resumed.
  void Suspend(const Wait& wait);
  const Wait& wait() const { return wait_; }

  // Once true, it stays so. A long op may then leave its result unfinished: nothing will read it.
  bool stop_requested() const {
    return stop_->load(std::memory_order_relaxed) || abandoned_->load(std::memory_order_relaxed);
  }

  // What a handler returns when it is done with `current`.
  const Instruction* Continue(const Instruction* current, const Instruction* next) {
    if (state_ == State::kRunning && !stop_requested()) [[likely]] {
      return next;
    }
    return Stop(current);
  }

  // Ends the instruction loop. A core that is still running counts as interrupted.
  const Instruction* Stop(const Instruction* current);

  bool tracks_nans = false;
  uint64_t random_state = 0;
  Taint random_taint = 0;
  int64_t fruitless_polls = 0;  // Reads of semaphores in this step since one last changed.

 private:
  void UnlessOutOfMemory(absl::FunctionRef<void()> work);
  void BindArrays();
  void Execute(const Instruction* instruction);
  void RunIndexMaps();
  void BeginStep();
  void EndSteps();

  Call& call_;
  const Program& program_;
  std::atomic<bool>* abandon_;
  // Never null, so that testing them takes no branch.
  const std::atomic<bool>* stop_;
  const std::atomic<bool>* abandoned_;

  State state_ = State::kDone;
  SiteId site_ = kCallSite;
  int64_t step_ = -1;
  int64_t last_step_ = -1;
  int64_t next_step_ = 0;
  int64_t end_step_ = 0;
  Dims position_;
  const Instruction* resume_at_ = nullptr;
  Wait wait_;

  std::vector<ScalarValue> scalars_;
  std::vector<Block> blocks_;
  std::vector<Ref> refs_;
  std::vector<Buffer> arrays_;
  std::vector<Buffer> locals_;
  std::deque<Window> windows_;
  bool prefetched_ = false;
  bool operands_defined_ = true;

  Breakpoints breakpoints_;
  Origins origins_;
  FindingLog log_;
  std::vector<std::unique_ptr<Observer>> observers_;
};

// The handler of any op with a `void Run(Core&) const`.
template <typename Op>
const Instruction* RunOp(Core& core, const Instruction* instruction) {
  core.set_site(instruction->site);
  static_cast<const Op*>(instruction->op)->Run(core);
  return core.Continue(instruction, instruction + 1);
}

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_EXEC_CORE_H_
