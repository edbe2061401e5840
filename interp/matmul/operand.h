// Brings blocks of one operand, of any type and strides, into the form that the kernels multiply.
#ifndef SMALTI_INTERP_MATMUL_OPERAND_H_
#define SMALTI_INTERP_MATMUL_OPERAND_H_

#include <cstdint>
#include <span>

#include "interp/base/element_type.h"
#include "interp/matmul/kernels.h"

namespace smalti::interp::matmul {

enum class Side : uint8_t { kLhs, kRhs };

inline int64_t WordsOf(const Arithmetic& arithmetic, int64_t depth) {
  return WordsOf(arithmetic.elements_per_word, depth);
}

class Operand {
 public:
  // A packed line holds each of `parts` in turn.
  Operand(const Kernels& kernels, const Arithmetic& arithmetic, Side side, const Block& whole,
          std::span<const Part> parts);

  const Block& whole() const { return whole_; }

  // The kernels that can read this operand where it lies, or null.
  const SourceKernels* direct() const { return direct_; }

  // `block` is a slice of `whole()`. For the layout, see PackKernel.
  void Pack(const Block& block, Lane* out, int64_t stride) const;

 private:
  void PackThroughLanes(const Block& block, Part part, Lane* out, int64_t stride) const;
  void Run(const SourceKernels& source, const Block& block, Lane* out, int64_t stride) const;

  const Kernels& kernels_;
  const Arithmetic& arithmetic_;
  Side side_;
  Block whole_;
  std::span<const Part> parts_;
  const SourceKernels* direct_ = nullptr;
};

}  // namespace smalti::interp::matmul

#endif  // SMALTI_INTERP_MATMUL_OPERAND_H_
