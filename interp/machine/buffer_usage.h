// How much of a core's VMEM and SMEM a kernel's buffers take.
#ifndef SMALTI_INTERP_MACHINE_BUFFER_USAGE_H_
#define SMALTI_INTERP_MACHINE_BUFFER_USAGE_H_

#include <cstdint>
#include <vector>

#include "interp/machine/program.h"
#include "target/chips.h"

namespace smalti::interp {

int64_t PlainBytes(const BufferSpec& buffer);
// The least that the buffer takes, with its tiles' padding.
int64_t PaddedBytes(const BufferSpec& buffer);

struct BufferUse {
  const BufferSpec* buffer;
  int copies;
  bool kept;                    // The compiler cannot do without it.
  bool may_be_outside = false;  // It needs room on the chip, but perhaps not within the limit.
  int sharers = 0;              // On a SparseCore, how many subcores' VMEM it is spread over.

  // A SparseCore's padding is not counted.
  int64_t each() const {
    return sharers > 0 ? PlainBytes(*buffer) / sharers : PaddedBytes(*buffer);
  }
  int64_t bytes() const { return each() * copies; }
};

// When most is allocated, the largest first.
std::vector<BufferUse> BufferUses(const Program& program, const Chip& chip, Space space,
                                  bool of_subcores);

int64_t TotalBytes(const std::vector<BufferUse>& uses, bool (*counts)(const BufferUse&) = nullptr);

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_MACHINE_BUFFER_USAGE_H_
