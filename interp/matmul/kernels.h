// What the blocking in matmul.cc needs from an instruction set.
//
// Kernels multiply 32-bit words. A word holds one f32 or i32, or two 16-bit or four 8-bit elements
// that are neighbours along k. A line is a row of the left operand or a column of the right one,
// and depth runs along k. Both operands are padded with zeros to whole words, and to an even depth.
#ifndef SMALTI_INTERP_MATMUL_KERNELS_H_
#define SMALTI_INTERP_MATMUL_KERNELS_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <limits>

#include "interp/base/dims.h"
#include "interp/base/element_type.h"
#include "interp/matmul/matmul.h"

namespace smalti::interp::matmul {

// Six rows of four vectors, with their operands, fill 32 registers; of two vectors, 16.
inline constexpr int kTileRows = 6;
// The lanes of a vector and the columns of a panel divide these, on every instruction set.
inline constexpr int64_t kMaxLanes = 16;
inline constexpr int64_t kMaxPanelColumns = 64;

// A strip of this many fills two of AMX's registers.
inline constexpr int64_t kTallRows = 32;
// A strip's words, unless it is of bf16x3.
inline constexpr int64_t kBlockWords = 256;

// So many products along k are summed from zero: see Matmul.
inline constexpr int64_t kRunDepth = 128;

// How many elements along k one round of a kernel's loop takes.
constexpr int64_t DepthPerRound(int64_t elements_per_word) {
  return elements_per_word == 4 ? 4 : 2;
}
// The words in a line of `depth` elements.
constexpr int64_t WordsOf(int64_t elements_per_word, int64_t depth) {
  return RoundUp(depth, DepthPerRound(elements_per_word)) / elements_per_word;
}

// Part of an operand. Strides count elements.
struct Block {
  const std::byte* data;
  ElementType type;
  int64_t line_stride;
  int64_t depth_stride;
  int64_t lines;
  int64_t depth;

  Block Slice(int64_t first_line, int64_t line_count, int64_t first_depth,
              int64_t depth_count) const {
    const int64_t offset = first_line * line_stride + first_depth * depth_stride;
    return {.data = data + offset * StoredBytes(type),
            .type = type,
            .line_stride = line_stride,
            .depth_stride = depth_stride,
            .lines = line_count,
            .depth = depth_count};
  }
};

// Turns a block, one of whose strides is 1, into words. It may write up to the next multiple of
// kMaxLanes lines and of 2 * kMaxLanes words. For the right operand, `out` and `stride` are aligned
// for vectors.
//   left:  out[line * stride + word]
//   right: out[line / panel_columns * stride + word * panel_columns + line % panel_columns]
using PackKernel = void (*)(const Block& block, Lane* out, int64_t stride);

// Rows of the left operand's array that a later strip needs. They are prefetched a little at a
// time, because a burst would stall on the cache's miss buffers.
struct Upcoming {
  const std::byte* data;
  int64_t row_bytes;
  int64_t rows;
  int64_t round_bytes;  // How far to move in each round of the loop.
};

// Up to kTileRows rows of words, times a right operand that is packed or still in its array.
struct Strip {
  const std::byte* lhs;
  int64_t lhs_row_bytes;
  const std::byte* rhs;
  int64_t rhs_depth_bytes;  // Between rows of an operand that is not packed.
  int64_t rhs_panel_bytes;
  Lane* out;
  int64_t out_row_stride;
  int64_t rows;
  int64_t columns;
  int64_t words;
  int64_t run_words;  // So many are summed from zero, then added to `out`.
  bool accumulate;
  Upcoming upcoming;
  std::array<Lane, kTileRows> excess;  // An integer kernel takes this from each sum of a row.
};
using MultiplyKernel = void (*)(const Strip& strip);

// The lines of a matrix, each contiguous, times one vector.
struct VectorProduct {
  Block matrix;        // Its depth is a multiple of the arithmetic's `lanes` runs.
  const Lane* vector;  // Packed as a right operand, with each run as a line.
  int64_t panel_stride;
  Lane* out;  // One for each line.
  bool accumulate;
};
using VectorKernel = void (*)(const VectorProduct& product);

// For operands of one element type.
struct SourceKernels {
  ElementType type;
  bool holds_words;  // Elements that are neighbours along k need no conversion.
  PackKernel pack_lhs;
  PackKernel pack_rhs;
  // Converts the right operand as it goes. Needs contiguous rows, an even depth and whole vectors.
  // Null for integers.
  MultiplyKernel multiply_unpacked;
  VectorKernel multiply_by_vector;  // Null unless each word is a float.
};

// One way to form products.
struct Arithmetic {
  int64_t elements_per_word;
  int64_t lanes;
  int64_t panel_columns;
  MultiplyKernel multiply;
  SourceKernels wide;    // f32 or i32. Types with no kernels of their own are widened to this.
  SourceKernels narrow;  // bf16 or i8.
  MultiplyKernel multiply_tall = nullptr;  // As `multiply`, for up to kTallRows.
  bool has_nibble_rhs = false;             // Then `narrow` packs a right operand of i4.
  // So many words can be summed before the lanes of an integer kernel's sums would overflow.
  int64_t most_run_words = std::numeric_limits<int64_t>::max();
};

// The parts of an f32 in a bf16x3 product. An infinity or NaN is all in kHigh; in the other parts
// it is zero, or it would meet zeros and opposite signs there.
enum class Part : uint8_t { kWhole, kHigh, kFiniteHigh, kLow };

// In place, on a multiple of kMaxLanes lanes, while subnormals flush.
using SplitKernel = void (*)(Part part, Lane* lanes, int64_t count);

struct Kernels {
  const char* name;
  SplitKernel split;
  Arithmetic f32;
  Arithmetic bf16;  // Only while subnormals flush.
  Arithmetic i32;
  Arithmetic i16;  // For integers of up to 16 bits.
  Arithmetic i8;   // Likewise for 8.
  Arithmetic i4;   // For those, times a right operand of up to 4.
};

// For Highway's best target.
const Kernels& HighwayKernels();
// These are null if this CPU lacks the instructions.
const Arithmetic* Avx512Bf16Arithmetic();
MultiplyKernel AmxKernel(int rhs_bits);  // For operands that are packed for AVX-512 VNNI.
// What Matmul uses.
const Kernels& BestKernels();

void MatmulWith(const Kernels& kernels, const MatmulProblem& problem);

}  // namespace smalti::interp::matmul

#endif  // SMALTI_INTERP_MATMUL_KERNELS_H_
