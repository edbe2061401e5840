#include "interp/matmul/operand.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstring>

#include "interp/simd/kernels.h"
#include "interp/simd/lane_op.h"

namespace smalti::interp::matmul {
namespace {

// Operands with no kernels of their own are widened in pieces of 16 KiB, which stay in L1.
constexpr int64_t kPieceSide = kMaxPanelColumns;
constexpr int64_t kRowsPrefetched = 8;

template <size_t kBytes>
void Gather(std::byte* out, const std::byte* in, int64_t stride, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    std::memcpy(out + i * kBytes, in + i * stride * kBytes, kBytes);
  }
}

// Puts a piece into lane form, in rows of kPieceSide lanes that run as its memory does. Returns the
// result as a block of `lane_type`.
Block Widen(const Block& piece, ElementType lane_type, Lane* out) {
  const bool along = piece.line_stride != 1 || piece.depth_stride == 1 || piece.lines == 1;
  const int64_t rows = along ? piece.lines : piece.depth;
  const int64_t count = along ? piece.depth : piece.lines;
  const int64_t row_stride = along ? piece.line_stride : piece.depth_stride;
  const int64_t stride = along ? piece.depth_stride : piece.line_stride;
  const int bytes = StoredBytes(piece.type);
  const auto gather = bytes == 4 ? Gather<4> : (bytes == 2 ? Gather<2> : Gather<1>);
  const WidenKernel widen = WidenKernelFor(piece.type);
  for (int64_t row = 0; row < rows; ++row) {
    const std::byte* in = piece.data + row * row_stride * bytes;
    // The CPU's own prefetcher does not follow a walk down the columns of a wide array.
    __builtin_prefetch(in + kRowsPrefetched * row_stride * bytes);
    __builtin_prefetch(in + kPieceSide * bytes, 0, 2);
    alignas(Lane) std::array<std::byte, kPieceSide * sizeof(Lane)> gathered;
    if (stride != 1) {
      gather(gathered.data(), in, stride, count);
      in = gathered.data();
    }
    widen(out + row * kPieceSide, in, count);
    std::fill(out + row * kPieceSide + count, out + (row + 1) * kPieceSide, 0);
  }
  if (IsFloat(lane_type) && !IsFloat(piece.type)) {
    KernelFor(LaneOp::kSToFloat)(out, out, out, out, rows * kPieceSide);
  }
  return {.data = reinterpret_cast<const std::byte*>(out),
          .type = lane_type,
          .line_stride = along ? kPieceSide : 1,
          .depth_stride = along ? 1 : kPieceSide,
          .lines = piece.lines,
          .depth = piece.depth};
}

}  // namespace

Operand::Operand(const Kernels& kernels, const Arithmetic& arithmetic, Side side,
                 const Block& whole, std::span<const Part> parts)
    : kernels_(kernels), arithmetic_(arithmetic), side_(side), whole_(whole), parts_(parts) {
  if (parts.front() != Part::kWhole || (whole.line_stride != 1 && whole.depth_stride != 1)) return;
  if (whole.type == arithmetic.wide.type) direct_ = &arithmetic.wide;
  const bool takes_nibbles = side == Side::kRhs && arithmetic.has_nibble_rhs;
  if (whole.type == (takes_nibbles ? ElementType::kI4 : arithmetic.narrow.type))
    direct_ = &arithmetic.narrow;
}

void Operand::Pack(const Block& block, Lane* out, int64_t stride) const {
  if (direct_ != nullptr) {
    Run(*direct_, block, out, stride);
    return;
  }
  const int64_t word_stride = side_ == Side::kLhs ? 1 : arithmetic_.panel_columns;
  for (const Part part : parts_) {
    PackThroughLanes(block, part, out, stride);
    out += WordsOf(arithmetic_, block.depth) * word_stride;
  }
}

void Operand::PackThroughLanes(const Block& block, Part part, Lane* out, int64_t stride) const {
  alignas(64) std::array<Lane, kPieceSide * kPieceSide> lanes;
  const int64_t group = side_ == Side::kLhs ? 1 : arithmetic_.panel_columns;
  for (int64_t line = 0; line < block.lines; line += kPieceSide) {
    for (int64_t depth = 0; depth < block.depth; depth += kPieceSide) {
      const Block piece = block.Slice(line, std::min(kPieceSide, block.lines - line), depth,
                                      std::min(kPieceSide, block.depth - depth));
      const Block wide = Widen(piece, arithmetic_.wide.type, lanes.data());
      if (part != Part::kWhole) {
        const int64_t rows = wide.depth_stride == 1 ? wide.lines : wide.depth;
        kernels_.split(part, lanes.data(), rows * kPieceSide);
      }
      Run(arithmetic_.wide, wide, out + line / group * stride + WordsOf(arithmetic_, depth) * group,
          stride);
    }
  }
}

void Operand::Run(const SourceKernels& source, const Block& block, Lane* out,
                  int64_t stride) const {
  (side_ == Side::kLhs ? source.pack_lhs : source.pack_rhs)(block, out, stride);
}

}  // namespace smalti::interp::matmul
