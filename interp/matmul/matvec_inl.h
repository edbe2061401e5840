// A matrix times one vector, with the sums of the micro-kernel.
#if defined(SMALTI_INTERP_MATMUL_MATVEC_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SMALTI_INTERP_MATMUL_MATVEC_INL_H_
#undef SMALTI_INTERP_MATMUL_MATVEC_INL_H_
#else
#define SMALTI_INTERP_MATMUL_MATVEC_INL_H_
#endif

#include <bit>
#include <cstddef>
#include <cstdint>

#include "hwy/highway.h"
#include "interp/matmul/kernels.h"
#include "interp/matmul/pack_inl.h"

HWY_BEFORE_NAMESPACE();
namespace smalti::interp::matmul::HWY_NAMESPACE {

// Each lane sums one run of a line, so that the matrix is read from end to end.
template <typename Product, typename Reader, int kLines>
HWY_INLINE void MultiplyLinesByVector(const VectorProduct& product, int64_t first_line) {
  constexpr int64_t kBytes = sizeof(typename Reader::Element);
  constexpr int64_t kGroupBytes = kLanes * kRunDepth * kBytes;
  const int64_t line_bytes = product.matrix.line_stride * kBytes;
  const int64_t groups = product.matrix.depth / kRunDepth / kLanes;
  for (int64_t group = 0; group < groups; ++group) {
    const std::byte* data = product.matrix.data + first_line * line_bytes + group * kGroupBytes;
    const std::byte* next =
        group + 1 < groups ? data + kGroupBytes : data - group * kGroupBytes + kLines * line_bytes;
    const Lane* vector = product.vector + PanelOffset(product.panel_stride, group);
    hn::Vec<FloatTag> sums[kLines];
    SMALTI_UNROLL for (auto& sum : sums) sum = hn::Zero(FloatTag());
    for (int64_t word = 0; word < kRunDepth; word += kLanes) {
      SMALTI_UNROLL for (int line = 0; line < kLines; ++line) {
        Words v[kLanes];
        SMALTI_UNROLL for (int i = 0; i < kLanes; ++i) {
          v[i] = Reader::Along(data + line * line_bytes + (i * kRunDepth + word) * kBytes);
        }
        SMALTI_UNROLL for (int64_t byte = 0; byte < kLanes * kLanes * kBytes; byte += 64) {
          __builtin_prefetch(next + line * line_bytes + word * kLanes * kBytes + byte, 0, 2);
        }
        TransposeSquare(v);
        // The second product of a pair goes first.
        SMALTI_UNROLL for (int i = 0; i < kLanes; ++i) {
          sums[line] = Product::Add(
              sums[line], hn::Load(WordTag(), vector + (word + (i ^ 1)) * kPanelColumns), v[i ^ 1]);
        }
      }
    }
    SMALTI_UNROLL for (int line = 0; line < kLines; ++line) {
      float runs[kLanes];
      hn::StoreU(sums[line], FloatTag(), runs);
      Lane& out = product.out[first_line + line];
      float total = product.accumulate || group > 0 ? std::bit_cast<float>(out) + runs[0] : runs[0];
      for (int i = 1; i < kLanes; ++i) total += runs[i];
      out = std::bit_cast<Lane>(total);
    }
  }
}

template <typename Product, typename Reader>
void MultiplyByVector(const VectorProduct& product) {
  int64_t line = 0;
  for (; line + 2 <= product.matrix.lines; line += 2)
    MultiplyLinesByVector<Product, Reader, 2>(product, line);
  if (line < product.matrix.lines) MultiplyLinesByVector<Product, Reader, 1>(product, line);
}

}  // namespace smalti::interp::matmul::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SMALTI_INTERP_MATMUL_MATVEC_INL_H_
