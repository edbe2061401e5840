// Collects the kernels for one kind of product.
#if defined(SMALTI_INTERP_MATMUL_ARITHMETIC_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SMALTI_INTERP_MATMUL_ARITHMETIC_INL_H_
#undef SMALTI_INTERP_MATMUL_ARITHMETIC_INL_H_
#else
#define SMALTI_INTERP_MATMUL_ARITHMETIC_INL_H_
#endif

#include "hwy/highway.h"
#include "interp/matmul/kernels.h"
#include "interp/matmul/matvec_inl.h"
#include "interp/matmul/pack_inl.h"
#include "interp/matmul/tile_inl.h"

HWY_BEFORE_NAMESPACE();
namespace smalti::interp::matmul::HWY_NAMESPACE {

template <typename Product, typename Reader>
constexpr SourceKernels MakeSourceKernels(ElementType type) {
  SourceKernels kernels = {.type = type,
                           .holds_words = Reader::kHoldsWords,
                           .pack_lhs = PackLhs<Reader>,
                           .pack_rhs = PackRhs<Reader>,
                           .multiply_unpacked = nullptr,
                           .multiply_by_vector = nullptr};
  if constexpr (Product::kIsFloat) kernels.multiply_unpacked = Multiply<Product, Reader>;
  if constexpr (Product::kIsFloat && Product::kElementsPerWord == 1 && kLanes > 1)
    kernels.multiply_by_vector = MultiplyByVector<Product, Reader>;
  return kernels;
}

template <typename Product, typename WideReader, typename NarrowReader>
constexpr Arithmetic MakeArithmetic() {
  using enum ElementType;
  return {.elements_per_word = Product::kElementsPerWord,
          .lanes = kLanes,
          .panel_columns = kPanelColumns,
          .multiply = Multiply<Product, PanelReader>,
          .wide = MakeSourceKernels<Product, WideReader>(Product::kIsFloat ? kF32 : kI32),
          .narrow = MakeSourceKernels<Product, NarrowReader>(Product::kIsFloat ? kBf16 : kI8)};
}

}  // namespace smalti::interp::matmul::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SMALTI_INTERP_MATMUL_ARITHMETIC_INL_H_
