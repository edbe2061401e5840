// Random operands for the benchmarks.
#ifndef SMALTI_BENCH_MATMUL_OPERANDS_H_
#define SMALTI_BENCH_MATMUL_OPERANDS_H_

#include <bit>
#include <cstddef>
#include <cstring>
#include <random>

#include "hwy/aligned_allocator.h"
#include "interp/base/element_type.h"
#include "interp/simd/scalar.h"

namespace smalti::bench {

inline hwy::AlignedFreeUniquePtr<std::byte[]> RandomElements(interp::ElementType type,
                                                             int64_t count) {
  const int bytes = StoredBytes(type);
  auto elements = hwy::AllocateAligned<std::byte>(count * bytes);
  std::minstd_rand random(count);
  std::uniform_real_distribution<float> uniform(-1, 1);
  for (int64_t i = 0; i < count; ++i) {
    const uint32_t stored =
        NarrowScalar(type, IsFloat(type) ? std::bit_cast<interp::Lane>(uniform(random)) : random());
    std::memcpy(&elements[i * bytes], &stored, bytes);
  }
  return elements;
}

}  // namespace smalti::bench

#endif  // SMALTI_BENCH_MATMUL_OPERANDS_H_
