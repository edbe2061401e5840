// A TPU stores a buffer in whole tiles, so its last two axes end in padding. The tiles are those of
// JAX's `infer_tiling`; the compiler may choose larger ones.
#ifndef SMALTI_INTERP_MEMORY_TILES_H_
#define SMALTI_INTERP_MEMORY_TILES_H_

#include <algorithm>
#include <bit>
#include <cstdint>

#include "interp/memory/buffer.h"
#include "target/chips.h"

namespace smalti::interp {

// By default, the smallest tiles of any chip.
struct Tiling {
  int least_rows = 1;  // Of 32-bit words.
  int most_rows = 8;

  static Tiling Of(const Chip& chip) { return {chip.generation < 4 ? 2 : 1, chip.sublanes}; }
};

inline int64_t PaddedSize(const BufferSpec& buffer, int axis, Tiling tiling) {
  constexpr int64_t kLanes = 128;
  const int rank = buffer.shape.size();
  const int64_t size = buffer.shape[axis];
  const int64_t least_rows = tiling.least_rows * 32 / BitsOf(buffer.type);
  int64_t tile = 1;
  if (axis == rank - 1) {
    tile = rank == 1 ? kLanes * least_rows : kLanes;
  } else if (axis == rank - 2) {
    const auto rows = static_cast<int64_t>(std::bit_ceil<uint64_t>(size));
    tile = std::max(std::min<int64_t>(rows, tiling.most_rows), least_rows);
  }
  return RoundUp(size, tile);
}

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_MEMORY_TILES_H_
