#ifndef SMALTI_TESTS_INTERP_PLAN_RANDOM_KERNEL_H_
#define SMALTI_TESTS_INTERP_PLAN_RANDOM_KERNEL_H_

#include <cstdint>
#include <string>

namespace smalti::interp {

// The text of a kernel with one operand and one result, which mixes loads, stores, DMAs, views,
// arithmetic and control flow. Some read undefined data, carry scratch from step to step, or go out
// of bounds.
std::string RandomKernel(int seed);

enum class LoopKind : uint8_t {
  kCounted,
  kUnknownBounds,
  kUnrolled,
  kPartlyUnrolled,
  kNested,
  kReducing
};

// A loop over the rows or columns of its refs, whose iterations sometimes depend on one another.
std::string RandomLoop(int seed, LoopKind kind);

}  // namespace smalti::interp

#endif  // SMALTI_TESTS_INTERP_PLAN_RANDOM_KERNEL_H_
