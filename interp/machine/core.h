// One TensorCore, or one subcore of a SparseCore. All of its state is here and none on the host's
// stack, so it can stop at a wait and be resumed later.
#ifndef SMALTI_INTERP_MACHINE_CORE_H_
#define SMALTI_INTERP_MACHINE_CORE_H_

#include <atomic>
#include <cstdint>
#include <deque>
#include <memory>
#include <vector>

#include "interp/base/type_map.h"
#include "interp/machine/breakpoints.h"
#include "interp/machine/call.h"
#include "interp/machine/device_state.h"
#include "interp/machine/finding_log.h"
#include "interp/machine/observer.h"
#include "interp/machine/origins.h"
#include "interp/machine/program.h"
#include "interp/machine/values.h"
#include "interp/machine/window.h"
#include "interp/memory/buffer.h"
#include "interp/memory/place.h"
#include "interp/memory/ref.h"

namespace smalti::interp {

class Core {
 public:
  enum class State : uint8_t { kRunning, kWaiting, kHalted, kInterrupted, kDone };

  // No loop that is not a wait reads unchanging semaphores this often.
  static constexpr int64_t kMostFruitlessPolls = int64_t{1} << 22;
  static constexpr int64_t kPollsPerTurn = 64;

  struct Wait {
    SemaphoreRef semaphore;
    int64_t amount = 0;
    bool polling = false;  // It reads the semaphore in a loop instead of waiting for an amount.

    // Without a semaphore, the core has only yielded.
    bool is_over() const { return !semaphore || (!polling && semaphore->count >= amount); }
  };

  // It becomes the device's next core. One that is given `abandon` is speculative: it runs a part
  // of the grid beside others, and sets the flag on anything whose outcome might depend on the
  // steps before.
  explicit Core(DeviceState& device_state, std::atomic<bool>* abandon = nullptr);
  Core(const Core&) = delete;
  Core& operator=(const Core&) = delete;

  void AddObserver(std::unique_ptr<Observer> observer);

  // Takes on a partition's steps from `begin` to `end`, with fresh scratch.
  void Start(const GridPartition& partition, int64_t begin, int64_t end);
  // Moves the windows to their first blocks, and stops before the body.
  void OpenWindows();
  State Resume();
  State state() const { return state_; }
  // For when other cores have run this one's steps.
  void SkipSteps() { next_step_ = end_step_; }
  // Ends the lives of the buffers that other cores could still have reached.
  void FreeRemotelyAccessible();
  // Runs on until it ends or `stop` turns true, and then halts. Every wait ends at once, `observer`
  // is the only one, and nothing is sent, printed or found.
  void RunIgnoringWaits(std::unique_ptr<Observer> observer, const std::atomic<bool>& stop);
  bool ignores_waits() const { return ignores_waits_; }

  // The block indices of all outputs at a step. Not while the core is in the middle of its steps.
  std::vector<Dims> OutputIndicesAt(const GridPartition& partition, int64_t step);

  // What ops and observers use.

  DeviceState& device_state() const { return device_state_; }
  CoreId id() const { return id_; }
  CoreName name() const { return CoreName::Numbered(id_.core); }
  int index() const { return index_; }  // Among its device's cores.
  const Program& program() const { return program_; }
  const RunOptions& options() const { return call_.options(); }
  const Dims& grid() const { return call_.grid(); }
  int threads() const { return speculative() ? 1 : options().threads; }
  bool speculative() const { return abandon_ != nullptr; }
  // Then a speculative core has that subcore's name, and sees all that it would of itself.
  bool runs_whole_subcore() const { return runs_whole_subcore_; }

  ScalarValue& scalar(Slot slot) { return scalars_[slot]; }
  VectorValue& vector(Slot slot) { return vectors_[slot]; }
  Ref& ref(Slot slot) { return refs_[slot]; }
  Buffer& array(int index) { return device_state_.array(index); }
  Window& window(int index) { return windows_[index]; }
  Buffer& local(int index) { return *locals_[index]; }
  Origins& origins() { return device_state_.origins(); }
  Breakpoints& breakpoints() { return breakpoints_; }
  FindingLog& log() { return log_; }
  // What a family of ops keeps between its instructions, such as the random generator.
  template <typename T>
  T& StateOf() {
    return op_state_.Get<T>();
  }
  bool tracks_nans() const { return tracks_nans_; }

  ProgramPoint now() const { return now_; }
  Epoch epoch() const { return {.agent = agent_, .time = clock.At(agent_)}; }
  bool is_in_body() const { return is_in_body_; }
  // The step whose body ran last.
  int64_t last_step() const { return last_step_; }
  void set_site(SiteId site) { now_.site = site; }
  void set_pipeline_point(PipelinePoint point) { now_.inner = point; }

  template <typename Hook, typename... Arguments>
  void Notify(Hook Observer::* hook, Arguments&&... arguments) {
    for (const auto& observer : observers_) (observer.get()->*hook)(arguments...);
  }
  template <typename Hook, typename... Arguments>
  void Notify(Hook AccessObserver::* hook, Arguments&&... arguments) {
    for (AccessObserver* observer : access_observers_) (observer->*hook)(arguments...);
  }

  void Announce(const Place& place, AccessKind kind, bool writes) {
    if (!place.buffer->is_watched() || place.region.empty()) return;
    const Access access{place.buffer, Footprint(place), kind, writes};
    if (place.buffer->IsWatched({access.region.offset, access.region.last()}, writes))
      Notify(&AccessObserver::OnAccess, access);
  }

  // Tells the observers. A speculative core gives up instead, whichever checks are on.
  void Raise(const Fault& fault);
  void RequireDefined(Taint taint, Decision decision) {
    if (taint != 0 && !halted()) Raise(fault::UndefinedDecision{taint, decision});
  }

  // Gives loaded values that point into the place their own copy. Those in `spared` are left alone
  // if they are exactly the place's elements.
  void PrepareWrite(const Place& place, std::span<const Slot> spared = {}) {
    if (place.buffer->lent && !place.region.empty())
      device_state_.PrepareWrite(place, this, spared);
    if (!place.buffer->overlaid.empty() && !place.region.empty()) InvalidateOverlaid(*place.buffer);
  }
  // Whether a DMA may write the place. A speculative core halts if it may not.
  bool Claim(const Place& place);
  // Whether a race's verdict may depend on what the place that was claimed last holds. A
  // speculative core cannot tell for memory that nothing has written, but that is never repeated.
  bool ContentsMatter(const Buffer& claimed) const;
  // Makes the elements undefined, as a buffer's overhang is.
  void MakePadding(const Place& place);
  // Makes the ref in `slot` the whole buffer.
  void Bind(Slot slot, Buffer& buffer);
  void Allocate(int local);
  void Free(int local);

  BufferAddress AddressOf(const Buffer& buffer);
  // Null if it has no such buffer that others may reach.
  Buffer* RemoteBufferAt(const BufferAddress& address);
  SemaphoreAddress AddressOf(SemaphoreRef semaphore);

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

  VectorClock clock;
  int64_t fruitless_polls = 0;  // Reads of semaphores in this step since one last changed.
  // How often it has entered each of the program's counted blocks.
  std::vector<int64_t> block_counts;

 private:
  void UnlessOutOfMemory(absl::FunctionRef<void()> work);
  bool MustClaim(const Buffer& buffer) const;
  void ClearObservers();
  void BindPersistent(const LocalPlan& plan, Buffer& semaphores);
  void Release(Buffer& local);
  void InvalidateOverlaid(const Buffer& written);
  void MoveTo(int64_t step);
  void Execute(const Instruction* instruction);
  void RunIndexMaps();
  void BeginStep();
  void EndSteps();

  DeviceState& device_state_;
  Call& call_;
  const Program& program_;
  std::atomic<bool>* abandon_;
  // Never null, so that testing them takes no branch.
  const std::atomic<bool>* stop_;
  const std::atomic<bool>* abandoned_;

  int index_;
  CoreId id_;
  int32_t agent_;
  State state_ = State::kDone;
  bool runs_whole_subcore_ = false;
  bool ignores_waits_ = false;
  bool is_in_body_ = false;
  bool tracks_nans_ = Has(call_.options().checks, FindingKind::kNan);
  ProgramPoint now_;
  const GridPartition* partition_ = nullptr;
  int64_t last_step_ = -1;
  int64_t next_step_ = 0;  // This and the next two are within the partition.
  int64_t end_step_ = 0;
  Dims position_;
  const Instruction* resume_at_ = nullptr;
  Wait wait_;

  std::vector<ScalarValue> scalars_;
  std::vector<VectorValue> vectors_;
  std::vector<Ref> refs_;
  std::vector<Buffer> own_locals_;
  std::vector<Buffer*> locals_;  // The first subcore of a SparseCore has the shared ones.
  std::deque<Window> windows_;
  bool prefetched_ = false;
  OwnClaims own_claims_;

  Breakpoints breakpoints_;
  FindingLog log_;
  std::vector<std::unique_ptr<Observer>> observers_;
  std::vector<AccessObserver*> access_observers_;
  TypeMap op_state_;
};

void AddBlockCounts(std::vector<int64_t>& total, std::span<const int64_t> more);

// The handler of any op with a `void Run(Core&) const`.
template <typename Op>
const Instruction* RunOp(Core& core, const Instruction* instruction) {
  core.set_site(instruction->site);
  static_cast<const Op*>(instruction->op)->Run(core);
  const Instruction* next = core.Continue(instruction, instruction + 1);
  if (next == nullptr) return nullptr;
  SMALTI_RUN_NEXT(core, next);
}

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_MACHINE_CORE_H_
