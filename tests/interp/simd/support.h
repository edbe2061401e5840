// What the tests of the SIMD kernels share.
#ifndef SMALTI_TESTS_INTERP_SIMD_SUPPORT_H_
#define SMALTI_TESTS_INTERP_SIMD_SUPPORT_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <tuple>
#include <vector>

#include "gtest/gtest.h"
#include "interp/base/element_type.h"
#include "interp/simd/float_mode.h"
#include "interp/simd/lane_op.h"

namespace smalti::interp {

// One of Highway's targets, and whether subnormals flush.
using Mode = std::tuple<int64_t, bool>;

// The instruction sets that this machine has, the portable fallback last.
std::vector<int64_t> Targets();
void UseTarget(int64_t target);
std::string NameOfMode(const testing::TestParamInfo<Mode>& info);

class KernelTest : public testing::TestWithParam<Mode> {
 protected:
  void SetUp() override;
  void TearDown() override;
  static bool flushes() { return std::get<1>(GetParam()); }

 private:
  std::optional<FloatMode> mode_;
};

#define SMALTI_TEST_IN_EVERY_MODE(suite) \
  INSTANTIATE_TEST_SUITE_P(              \
      , suite, testing::Combine(testing::ValuesIn(Targets()), testing::Bool()), NameOfMode)

// Memory that ends at an inaccessible page, so that even a read past it fails, and that follows
// guard bytes, which the destructor checks.
class GuardedBytes {
 public:
  static constexpr std::byte kFill{0xa5};

  explicit GuardedBytes(size_t size);
  explicit GuardedBytes(std::span<const Lane> lanes);
  GuardedBytes(const GuardedBytes&) = delete;
  GuardedBytes& operator=(const GuardedBytes&) = delete;
  ~GuardedBytes();

  std::byte* bytes() const { return bytes_; }
  Lane* lanes() const { return reinterpret_cast<Lane*>(bytes_); }
  uint32_t Get(int element_bytes, int64_t index) const;
  void Set(int element_bytes, int64_t index, uint32_t value);

 private:
  std::span<std::byte> mapping_;
  std::byte* bytes_;
};

Lane ScalarOf(LaneOp op, Lane a, Lane b = 0, Lane c = 0);
std::vector<Lane> RunKernel(LaneOp op, const std::vector<Lane>& a);

// Equal bits, or two NaNs from an op that does not promise a payload.
bool IsSameResult(LaneOp op, Lane actual, Lane expected);

// The edges of floats and of integers, with their neighbours and negations.
std::vector<Lane> SpecialLanes();
// A mixture of arbitrary bits, floats of moderate size, small integers and special lanes.
std::vector<Lane> RandomLanes(size_t count, uint32_t seed);
// Each finite value of a narrow float type, the ties between them, and the lanes next to those.
std::vector<Lane> RoundingBoundaries(ElementType type);

std::vector<ElementType> AllTypes();

}  // namespace smalti::interp

#endif  // SMALTI_TESTS_INTERP_SIMD_SUPPORT_H_
