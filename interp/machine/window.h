// One operand's part of the pipeline: the block that the kernel sees, and its traffic with the
// array.
#ifndef SMALTI_INTERP_MACHINE_WINDOW_H_
#define SMALTI_INTERP_MACHINE_WINDOW_H_

#include <atomic>
#include <cstdint>
#include <span>

#include "interp/base/dims.h"
#include "interp/machine/program.h"
#include "interp/memory/buffer.h"
#include "interp/memory/place.h"
#include "interp/memory/ref.h"

namespace smalti::interp {

class Window {
 public:
  // `number` is its place among the program's windows.
  Window(Core& core, int number);

  Buffer& buffer() { return buffer_; }
  const Dims& index() const { return index_; }
  // The part of the buffer whose elements are inside the array.
  Place OwnPart();

  // Goes to the block that the index maps have just chosen, if it is another one.
  void Follow();
  // Writes an output's block back. The next block is fetched whatever its index.
  void Leave();
  // Makes the blocks of an unaliased output that no core has had undefined.
  void TaintUnvisitedBlocks();

 private:
  void Enter();
  Dims StartOf(const Dims& index) const;
  bool InRange(const Dims& index) const;
  // Whether the grid had the block before.
  bool NoteVisit();
  bool TryBorrow();
  // The block's entry in the visits of each other core.
  bool AnyOtherCore(int64_t block, bool (*test)(uint32_t visit)) const;
  void WriteBackContested();

  Core& core_;
  int number_;
  const WindowPlan& plan_;
  Buffer& array_;
  bool aliased_;
  std::span<std::atomic<uint32_t>> visits_;
  Dims block_counts_;
  Ref whole_array_;
  Taint unwritten_ = 0;
  // Its own origin, so that a finding about it says nothing of what the steps have read.
  Taint unvisited_ = 0;
  Buffer buffer_;

  bool open_ = false;
  bool borrowed_ = false;
  Dims index_;
  Target block_;  // The part of the block that is inside the array.
  std::atomic<uint32_t>* visit_ = nullptr;
};

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_MACHINE_WINDOW_H_
