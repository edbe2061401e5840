// Between rows of narrow elements and rows of words. These are plain loops, which the compiler
// vectorises for each target.
#include <cstddef>
#include <cstdint>

#include "interp/simd/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "interp/simd/repack.cc"
#include "hwy/foreach_target.h"
// Headers that are compiled once for each target must come after that one.
#include "interp/simd/stored_inl.h"

HWY_BEFORE_NAMESPACE();
namespace smalti::interp::HWY_NAMESPACE {
namespace {

template <int bits>
using Part = hwy::UnsignedFromSize<(bits + 7) / 8>;

template <int bits>
void JoinAll(std::byte* __restrict words, const std::byte* __restrict rows, int64_t row_stride,
             int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    Lane word = 0;
    for (int part = 0; part < 32 / bits; ++part) {
      word |= (LoadElement<Part<bits>>(rows, part * row_stride + i) & ((1U << bits) - 1))
              << part * bits;
    }
    StoreElement(words, i, word);
  }
}

template <int bits>
void ExtractAll(std::byte* __restrict row, const std::byte* __restrict words, int part,
                int64_t count) {
  for (int64_t i = 0; i < count; ++i)
    StoreElement<Part<bits>>(row, i,
                             LoadElement<Lane>(words, i) >> part * bits & ((1U << bits) - 1));
}

void Join(int bits, std::byte* words, const std::byte* rows, int64_t row_stride, int64_t count) {
  (bits == 16 ? JoinAll<16> : bits == 8 ? JoinAll<8> : JoinAll<4>)(words, rows, row_stride, count);
}

void Extract(int bits, int part, std::byte* row, const std::byte* words, int64_t count) {
  (bits == 16  ? ExtractAll<16>
   : bits == 8 ? ExtractAll<8>
               : ExtractAll<4>)(row, words, part, count);
}

}  // namespace
}  // namespace smalti::interp::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace smalti::interp {

HWY_EXPORT(Join);
HWY_EXPORT(Extract);

void JoinRows(int bits, std::byte* words, const std::byte* rows, int64_t row_stride,
              int64_t count) {
  HWY_DYNAMIC_DISPATCH(Join)(bits, words, rows, row_stride, count);
}

void ExtractRow(int bits, int part, std::byte* row, const std::byte* words, int64_t count) {
  HWY_DYNAMIC_DISPATCH(Extract)(bits, part, row, words, count);
}

}  // namespace smalti::interp
#endif  // HWY_ONCE
