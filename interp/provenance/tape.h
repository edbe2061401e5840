// The dynamic dependence graph of one call of a kernel, on all of its devices and cores.
#ifndef SMALTI_INTERP_PROVENANCE_TAPE_H_
#define SMALTI_INTERP_PROVENANCE_TAPE_H_

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "interp/machine/message.h"
#include "interp/provenance/flow.h"

namespace smalti::interp {

// Greater than those of its inputs. 0 stands for what is computed from no data, such as a mask of
// positions, and for a buffer's first contents.
using NodeId = int32_t;

struct TapeBuffer {
  const BufferSpec* spec = nullptr;
  int32_t device = 0;
  int array = -1;                 // Among the program's, if it is one.
  std::vector<NodeId> writers{};  // Of each element. Empty until the first write.
};

struct TapeAccess {
  using Axes = absl::InlinedVector<int64_t, 4>;

  int32_t buffer = 0;
  // The part that is inside the buffer, as in Place, and where it begins within the whole access.
  int64_t offset = 0;
  Axes shape{};
  Axes strides{};
  Axes skipped{};
  Axes whole_shape{};
  int64_t pitch = 0;
  int bits = 0;                    // Of the access's elements.
  std::vector<int64_t> offsets{};  // Instead, one for each element of an indexed access, or -1.
};

struct TapeNode {
  enum class Kind : uint8_t { kCompute, kRead, kWrite };

  Kind kind = Kind::kCompute;
  bool was_read = false;
  bool adds = false;
  int16_t window = -1;  // If it is one side of that window's move. Then it has no flow.
  int16_t result = 0;   // Which of its op's.
  const Flow* flow = nullptr;
  CoreId core{};
  int32_t sequence = -1;  // Among its core's. An arrival has none, since its turn may vary.
  int64_t step = -1;
  PipelinePoint inner{};
  // One for each operand. A read's are the last writes of its elements. A write's is its value,
  // and then, if it has a mask or adds, a read of what was there.
  absl::InlinedVector<NodeId, 4> inputs{};
  absl::InlinedVector<NodeId, 2> overwritten{};  // Writes that nothing had read.
  std::unique_ptr<TapeAccess> access{};
  std::vector<VectorValue> values{};  // Its operands, if they are wanted.
};

class Tape {
 public:
  // For each core, which of its nodes keep their operands' values.
  using Selection = std::map<CoreId, std::vector<bool>>;

  static constexpr NodeId kMostNodes = 3'000'000;

  explicit Tape(Selection selection = {}) : selection_(std::move(selection)), nodes_(1) {}

  // These are for a finished tape.

  bool is_full() const { return std::ssize(nodes_) >= kMostNodes; }
  const TapeNode& node(NodeId id) const { return nodes_.at(id); }
  const TapeBuffer& buffer(int32_t id) const { return buffers_.at(id); }
  const std::deque<TapeBuffer>& buffers() const { return buffers_; }
  // The nodes that `roots` may depend on, for another run of the same call.
  Selection Upstream(std::span<const NodeId> roots) const;

  // These are for the recorders, which hold `mutex`.

  int32_t BufferId(Core& core, const Buffer& buffer);
  bool IsSelected(const TapeNode& node) const;
  NodeId Add(TapeNode node);
  // These two fill in what the node's access finds in its buffer.
  NodeId AddRead(TapeNode node);
  NodeId AddWrite(TapeNode node);
  void Forget(int32_t buffer) { buffers_[buffer].writers.clear(); }

  std::mutex mutex;
  Dims grid;
  absl::flat_hash_map<const Transfer*, NodeId> in_flight;  // The read of each remote DMA.

 private:
  Selection selection_;
  std::deque<TapeNode> nodes_;
  std::deque<TapeBuffer> buffers_;
  absl::flat_hash_map<std::pair<int32_t, const Buffer*>, int32_t> buffer_ids_;
};

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_PROVENANCE_TAPE_H_
