// Products of bytes in AMX's tile registers. Its bf16 instruction is not used: it sums in an order
// of its own.
#ifndef SMALTI_INTERP_MATMUL_AMX_H_
#define SMALTI_INTERP_MATMUL_AMX_H_

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <numeric>

#include "interp/base/dims.h"
#include "interp/matmul/kernels.h"

namespace smalti::interp::matmul {

// A register has this many rows, and words in each.
inline constexpr int64_t kAmxSide = 16;
static_assert(kTallRows == 2 * kAmxSide);

// Two by two registers of sums.
struct AmxProduct {
  const Lane* lhs;  // kTallRows signed rows of kBlockWords.
  const Lane* rhs;  // Unsigned, in a panel of kMaxPanelColumns.
  int64_t words;    // A multiple of kAmxSide.
  Lane* sums;       // kTallRows rows of kTallRows.
};

// `multiply` does one AmxProduct. The right operand is packed for VNNI: `offset` too large.
template <typename Multiply>
[[gnu::always_inline]] inline void MultiplyTall(const Strip& strip, int offset, Multiply multiply) {
  // The copy's zeros cancel whatever lies past the right operand's depth. It also keeps rows whose
  // stride is a power of two from sharing one set of the cache.
  alignas(64) std::array<Lane, kTallRows * kBlockWords> lhs;
  std::array<Lane, kTallRows> excess;
  const int64_t words = RoundUp(strip.words, kAmxSide);
  for (int64_t row = 0; row < kTallRows; ++row) {
    Lane* copy = &lhs[row * kBlockWords];
    const int64_t used = row < strip.rows ? strip.words : 0;
    if (used > 0) std::memcpy(copy, strip.lhs + row * strip.lhs_row_bytes, used * sizeof(Lane));
    std::fill(copy + used, copy + words, 0);
    const auto* bytes = reinterpret_cast<const int8_t*>(copy);
    excess[row] = offset * std::accumulate(bytes, bytes + used * sizeof(Lane), 0);
  }
  for (int64_t column = 0; column < strip.columns; column += kTallRows) {
    const auto* panel = reinterpret_cast<const Lane*>(strip.rhs + column / kMaxPanelColumns *
                                                                      strip.rhs_panel_bytes);
    alignas(64) std::array<Lane, kTallRows * kTallRows> sums;
    multiply(AmxProduct{.lhs = lhs.data(),
                        .rhs = panel + column % kMaxPanelColumns,
                        .words = words,
                        .sums = sums.data()});
    const int64_t columns = std::min(kTallRows, strip.columns - column);
    const bool accumulate = strip.accumulate;
    for (int64_t row = 0; row < strip.rows; ++row) {
      Lane* out = strip.out + row * strip.out_row_stride + column;
      for (int64_t i = 0; i < columns; ++i)
        out[i] = (accumulate ? out[i] : 0) + sums[row * kTallRows + i] - excess[row];
    }
  }
}

}  // namespace smalti::interp::matmul

#endif  // SMALTI_INTERP_MATMUL_AMX_H_
