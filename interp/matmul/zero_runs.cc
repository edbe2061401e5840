#include "interp/matmul/zero_runs.h"

#include <algorithm>
#include <bitset>
#include <cstring>

#include "interp/simd/kernels.h"

namespace smalti::interp::matmul {

void ZeroRunSkipper::Multiply(const Strip& strip) {
  const int64_t length = strip.run_words;
  std::bitset<kBlockWords / WordsOf(2, kRunDepth)> zeros;
  for (int64_t run = 0; run * length < strip.words; ++run)
    zeros[run] = IsZeroRun(strip, run * length);
  if (zeros.none() || !IsRhsFinite(strip)) return arithmetic_.multiply(strip);
  Strip part = strip;
  for (int64_t run = 0; run * length < strip.words; ++run) {
    const int64_t first = run * length;
    part.lhs = strip.lhs + first * sizeof(Lane);
    part.rhs = strip.rhs + first * arithmetic_.panel_columns * sizeof(Lane);
    part.words = zeros[run] ? WordsOf(arithmetic_.elements_per_word, 1)
                            : std::min(length, strip.words - first);
    arithmetic_.multiply(part);
    part.accumulate = true;
  }
}

bool ZeroRunSkipper::IsZeroRun(const Strip& strip, int64_t first_word) const {
  const Lane magnitudes = arithmetic_.elements_per_word == 1 ? 0x7fffffff : 0x7fff7fff;
  const int64_t words = std::min(strip.run_words, strip.words - first_word);
  for (int64_t row = 0; row < strip.rows; ++row) {
    const std::byte* data = strip.lhs + row * strip.lhs_row_bytes + first_word * sizeof(Lane);
    // Mostly the first word decides.
    Lane word = 0;
    std::memcpy(&word, data, sizeof(word));
    if ((word & magnitudes) != 0 || SkipPattern(sizeof(Lane), data, words, 0, magnitudes) < words)
      return false;
  }
  return true;
}

// What lies past the last column of a panel may make this false too.
bool ZeroRunSkipper::IsRhsFinite(const Strip& strip) {
  if (is_rhs_finite_) return *is_rhs_finite_;
  const int bytes = static_cast<int>(sizeof(Lane) / arithmetic_.elements_per_word);
  const Lane exponent = bytes == sizeof(Lane) ? 0x7f800000 : 0x7f80;
  const int64_t count = strip.words * arithmetic_.elements_per_word * arithmetic_.panel_columns;
  bool is_finite = true;
  for (int64_t panel = 0; is_finite && panel * arithmetic_.panel_columns < strip.columns; ++panel) {
    const std::byte* data = strip.rhs + panel * strip.rhs_panel_bytes;
    is_finite = FindPattern(bytes, data, count, exponent, exponent) == count;
  }
  is_rhs_finite_ = is_finite;
  return is_finite;
}

}  // namespace smalti::interp::matmul
