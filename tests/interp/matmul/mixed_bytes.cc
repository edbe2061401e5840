// The kernels around x86's vpdpbusd and tdpbsud, with models of them, for CPUs that lack those.
#include <cstdint>
#include <vector>

#include "interp/matmul/amx.h"
#include "tests/interp/matmul/paths.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tests/interp/matmul/mixed_bytes.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
#include "interp/matmul/bytes_inl.h"

HWY_BEFORE_NAMESPACE();
namespace smalti::interp::matmul::HWY_NAMESPACE {
namespace {

#if HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128
struct ModelProduct {
  using Sum = uint32_t;
  static constexpr bool kIsFloat = false;
  static constexpr int64_t kElementsPerWord = 4;
  static HWY_NOINLINE Words Add(Words sum, Words lhs, Words rhs) {
    for (int shift = 0; shift < 32; shift += 8) {
      const auto left = hn::ShiftRight<24>(hn::BitCast(IntTag(), hn::ShiftLeftSame(lhs, shift)));
      const Words right = hn::ShiftRight<24>(hn::ShiftLeftSame(rhs, shift));
      sum = hn::Add(sum, hn::Mul(hn::BitCast(WordTag(), left), right));
    }
    return sum;
  }
};

Arithmetic ModelArithmetic(int rhs_bits) {
  return rhs_bits == 4 ? MakeMixedByteArithmetic<ModelProduct, 4>()
                       : MakeMixedByteArithmetic<ModelProduct, 8>();
}
#else
Arithmetic ModelArithmetic(int /*rhs_bits*/) { return HighwayKernels().i8; }
#endif

}  // namespace
}  // namespace smalti::interp::matmul::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace smalti::interp::matmul {

HWY_EXPORT(ModelArithmetic);

const Kernels& ModelVnniKernels() {
  static const Kernels kKernels = [] {
    Kernels kernels = HighwayKernels();
    kernels.name = "a model of VNNI";
    kernels.i8 = HWY_DYNAMIC_DISPATCH(ModelArithmetic)(8);
    kernels.i4 = HWY_DYNAMIC_DISPATCH(ModelArithmetic)(4);
    return kernels;
  }();
  return kKernels;
}

namespace {

void ModelTiles(const AmxProduct& product) {
  for (int64_t i = 0; i < kTallRows * kTallRows; ++i) {
    const auto* row = reinterpret_cast<const int8_t*>(product.lhs + i / kTallRows * kBlockWords);
    Lane sum = 0;
    for (int64_t k = 0; k < 4 * product.words; ++k) {
      const Lane word = product.rhs[k / 4 * kMaxPanelColumns + i % kTallRows];
      sum += row[k] * static_cast<uint8_t>(word >> k % 4 * 8);
    }
    product.sums[i] = sum;
  }
}

// This CPU's panels may be narrower than AVX-512's, so they are joined first.
template <int kOffset>
void ModelAmx(const Strip& strip) {
  const int64_t narrow = ModelVnniKernels().i8.panel_columns;
  const int64_t panel_words = kBlockWords * kMaxPanelColumns;
  std::vector<Lane> wide(CeilDiv(strip.columns, kMaxPanelColumns) * panel_words, 0xdeadbeef);
  for (int64_t column = 0; column < strip.columns; ++column) {
    const auto* from =
        reinterpret_cast<const Lane*>(strip.rhs + column / narrow * strip.rhs_panel_bytes);
    Lane* to = &wide[column / kMaxPanelColumns * panel_words + column % kMaxPanelColumns];
    for (int64_t word = 0; word < strip.words; ++word)
      to[word * kMaxPanelColumns] = from[word * narrow + column % narrow];
  }
  Strip joined = strip;
  joined.rhs = reinterpret_cast<const std::byte*>(wide.data());
  joined.rhs_panel_bytes = panel_words * sizeof(Lane);
  MultiplyTall(joined, kOffset, ModelTiles);
}

}  // namespace

const Kernels& ModelAmxKernels() {
  static const Kernels kKernels = [] {
    Kernels kernels = ModelVnniKernels();
    kernels.name = "a model of AMX";
    if (kernels.i8.elements_per_word == 4) {
      kernels.i8.multiply_tall = ModelAmx<128>;
      kernels.i4.multiply_tall = ModelAmx<8>;
    }
    return kernels;
  }();
  return kKernels;
}

}  // namespace smalti::interp::matmul
#endif
