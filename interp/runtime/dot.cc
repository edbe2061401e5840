#include "interp/runtime/dot.h"

#include <algorithm>

#include "interp/base/dims.h"
#include "interp/ops/contract.h"
#include "interp/simd/float_mode.h"

namespace smalti::interp {

namespace {

struct DenseFactor {
  explicit DenseFactor(const DotOperand& operand)
      : operand(operand),
        shape(operand.shape),
        strides(DenseStrides(shape)),
        axes{.batch = Dims(operand.batch_dims),
             .free = {},
             .contracting = Dims(operand.contracting_dims)} {
    for (int axis = 0; axis < shape.size(); ++axis) {
      if (std::ranges::count(axes.batch, axis) + std::ranges::count(axes.contracting, axis) == 0) {
        axes.free.push_back(axis);
      }
    }
  }

  ops::Factor View() const {
    return {static_cast<const std::byte*>(operand.data), operand.type, shape, strides, axes};
  }

  const DotOperand& operand;
  Dims shape;
  Dims strides;
  ops::ContractionAxes axes;
};

}  // namespace

static_assert(kMaxDotRank <= kMaxRank);

void Dot(const DotOperand& lhs, const DotOperand& rhs, MatmulPrecision precision, int threads,
         float* out) {
  const FloatMode mode(/*flush_subnormals=*/true);
  ops::Contract(DenseFactor(lhs).View(), DenseFactor(rhs).View(), precision, /*accumulate=*/false,
                threads, reinterpret_cast<Lane*>(out), /*should_stop=*/[] { return false; });
}

}  // namespace smalti::interp
