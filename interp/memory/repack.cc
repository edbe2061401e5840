#include "interp/memory/repack.h"

#include <algorithm>

#include "interp/memory/strided.h"
#include "interp/simd/kernels.h"

namespace smalti::interp {

namespace {

template <typename Wide, typename Narrow, typename Move>
void ForEachPair(const RowPart& row, Wide* __restrict wide, Narrow* __restrict narrow, Move move) {
  const int64_t count = row.count;
  if (row.wide_step == 1 && row.narrow_step == 1) {  // Loops that the compiler vectorises.
    for (int64_t i = 0; i < count; ++i) move(wide[i], narrow[i]);
  } else if (row.wide_step == 0 && row.narrow_step == 1) {
    for (int64_t i = 0; i < count; ++i) move(*wide, narrow[i]);
  } else if (row.wide_step == 1 && row.narrow_step == 0) {
    for (int64_t i = 0; i < count; ++i) move(wide[i], *narrow);
  } else {
    for (int64_t i = 0; i < count; ++i) move(wide[i * row.wide_step], narrow[i * row.narrow_step]);
  }
}

template <typename Use>
void WithWords(const RowPart& row, Use use) {
  const int shift = row.part * BitsOf(row.narrow);
  const uint32_t mask = (1U << BitsOf(row.narrow)) - 1;
  WithWord(StoredBytes(row.wide), [&](auto wide) {
    WithWord(StoredBytes(row.narrow), [&](auto narrow) { use(wide, narrow, shift, mask); });
  });
}

int FirstNibble(const RowPart& row) { return row.part * BitsOf(row.narrow) / 4; }

bool HasSimdKernel(const RowPart& row) {
  return BitsOf(row.wide) == 32 && BitsOf(row.narrow) >= 4 && row.wide_step == 1 &&
         row.narrow_step == 1;
}

}  // namespace

void InsertParts(RowPart row, std::byte* wide, const std::byte* narrow, int64_t row_stride) {
  if (HasSimdKernel(row)) return JoinRows(BitsOf(row.narrow), wide, narrow, row_stride, row.count);
  for (row.part = 0; row.part < row.parts(); ++row.part) {
    row.is_fresh = row.part == 0;
    InsertPart(row, wide, narrow + row.part * row_stride * StoredBytes(row.narrow));
  }
}

void ExtractParts(RowPart row, const std::byte* wide, std::byte* narrow, int64_t row_stride) {
  for (row.part = 0; row.part < row.parts(); ++row.part)
    ExtractPart(row, wide, narrow + row.part * row_stride * StoredBytes(row.narrow));
}

void ExtractPart(const RowPart& row, const std::byte* wide, std::byte* narrow) {
  if (HasSimdKernel(row)) return ExtractRow(BitsOf(row.narrow), row.part, narrow, wide, row.count);
  WithWords(row, [&]<typename Wide, typename Narrow>(Wide, Narrow, int shift, uint32_t mask) {
    ForEachPair(row, reinterpret_cast<const Wide*>(wide), reinterpret_cast<Narrow*>(narrow),
                [=](Wide from, Narrow& to) { to = static_cast<Narrow>(from >> shift & mask); });
  });
}

void InsertPart(const RowPart& row, std::byte* wide, const std::byte* narrow) {
  WithWords(row, [&]<typename Wide, typename Narrow>(Wide, Narrow, int shift, uint32_t mask) {
    const uint32_t kept = row.is_fresh ? 0 : ~(mask << shift);
    ForEachPair(row, reinterpret_cast<Wide*>(wide), reinterpret_cast<const Narrow*>(narrow),
                [=](Wide& to, Narrow from) {
                  to = static_cast<Wide>((to & kept) | (from & mask) << shift);
                });
  });
}

void ExtractPart(const RowPart& row, const Taint* wide, Taint* narrow) {
  const int shift = FirstNibble(row);
  const Taint nibbles = NibblesOf(row.narrow);
  ForEachPair(row, wide, narrow,
              [=](Taint from, Taint& to) { to = WithNibbles(from, from >> shift & nibbles); });
}

void InsertPart(const RowPart& row, Taint* wide, const Taint* narrow) {
  const int shift = FirstNibble(row);
  const Taint nibbles = NibblesOf(row.narrow);
  // Two 2-bit parts share a nibble: the first of them clears it, and the second adds to it.
  const bool starts_nibble = row.part * BitsOf(row.narrow) % 4 == 0;
  const unsigned others = NibblesOf(row.wide) & (starts_nibble ? ~(nibbles << shift) : ~0U);
  const unsigned kept = row.is_fresh ? 0 : others;
  const auto insert = [=](Taint& to, Taint from) {
    to = Merged(WithNibbles(to, to & kept), WithNibbles(from, (from & nibbles) << shift));
  };
  const bool is_uniform = row.count > 1 && row.wide_step == 1 && row.narrow_step == 1 &&
                          UniformTaint(narrow, row.count) &&
                          (row.is_fresh || UniformTaint(wide, row.count));
  if (!is_uniform) return ForEachPair(row, wide, narrow, insert);
  insert(*wide, *narrow);
  std::fill_n(wide, row.count, Taint{*wide});
}

}  // namespace smalti::interp
