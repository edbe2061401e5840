#include <cstdint>
#include <numeric>
#include <span>
#include <vector>

#include "gtest/gtest.h"
#include "interp/simd/kernels.h"
#include "interp/simd/scalar.h"
#include "tests/interp/simd/support.h"

namespace smalti::interp {
namespace {

class ConversionTest : public KernelTest {};
SMALTI_TEST_IN_EVERY_MODE(ConversionTest);

// Stored arrays get one spare byte at their end, to misalign them, or none.
void ExpectScalarWidening(ElementType type, std::span<const Lane> patterns, int spare = 0) {
  const int bytes = StoredBytes(type);
  const int64_t count = std::ssize(patterns);
  GuardedBytes stored(count * bytes + spare);
  for (int64_t i = 0; i < count; ++i) stored.Set(bytes, i, patterns[i]);
  const GuardedBytes out(count * sizeof(Lane));
  WidenKernelFor(type)(out.lanes(), stored.bytes(), count);
  for (int64_t i = 0; i < count; ++i) {
    ASSERT_EQ(out.lanes()[i], WidenScalar(type, stored.Get(bytes, i)))
        << NameOf(type) << " " << std::hex << patterns[i];
  }
}

void ExpectScalarNarrowing(ElementType type, std::span<const Lane> lanes, int spare = 0) {
  const int bytes = StoredBytes(type);
  const int64_t count = std::ssize(lanes);
  const GuardedBytes in(lanes);
  const GuardedBytes stored(count * bytes + spare);
  NarrowKernelFor(type)(stored.bytes(), in.lanes(), count);
  for (int64_t i = 0; i < count; ++i) {
    ASSERT_EQ(stored.Get(bytes, i), NarrowScalar(type, lanes[i]))
        << NameOf(type) << " " << std::hex << lanes[i];
  }
}

TEST_P(ConversionTest, WidensAndNarrowsEveryPattern) {
  for (const ElementType type : AllTypes()) {
    std::vector<Lane> lanes(StoredBytes(type) == 1 ? 1 << 8 : 1 << 16);
    std::iota(lanes.begin(), lanes.end(), 0);
    ExpectScalarWidening(type, lanes);
    for (Lane& lane : lanes) lane = WidenScalar(type, lane);
    ExpectScalarNarrowing(type, lanes);
  }
}

TEST_P(ConversionTest, RoundsAtEveryBoundary) {
  for (const ElementType type : AllTypes()) {
    ExpectScalarNarrowing(type, RandomLanes(10000, 1));
    if (IsFloat(type) && type != ElementType::kF32)
      ExpectScalarNarrowing(type, RoundingBoundaries(type));
  }
}

TEST_P(ConversionTest, NarrowsToBf16AsATpu) {
  for (const std::vector<Lane>& lanes : {SpecialLanes(), RandomLanes(10001, 3)}) {
    const GuardedBytes stored(2 * std::ssize(lanes));
    TpuBf16Kernel()(stored.bytes(), lanes.data(), std::ssize(lanes));
    for (int64_t i = 0; i < std::ssize(lanes); ++i)
      ASSERT_EQ(stored.Get(2, i), ScalarOf(LaneOp::kTpuRoundToBf16, lanes[i], 0, 0) >> 16);
  }
}

TEST_P(ConversionTest, HighHalvesUndoTheWideningOfEveryBf16) {
  constexpr int64_t kCount = (1 << 16) + 5;
  std::vector<Lane> lanes(kCount);
  for (int64_t i = 0; i < kCount; ++i) lanes[i] = WidenScalar(ElementType::kBf16, i & 0xffff);
  const GuardedBytes stored(2 * kCount);
  HighHalvesKernel()(stored.bytes(), lanes.data(), kCount);
  for (int64_t i = 0; i < kCount; ++i) ASSERT_EQ(stored.Get(2, i), i & 0xffff);
}

TEST_P(ConversionTest, EveryCountStaysInsideItsArrays) {
  const std::vector<Lane> lanes = RandomLanes(100, 2);
  for (const ElementType type : AllTypes()) {
    for (size_t count = 0; count <= lanes.size(); ++count) {
      const int spare = count % 3 == 2 ? 1 : 0;
      ExpectScalarWidening(type, std::span(lanes).first(count), spare);
      ExpectScalarNarrowing(type, std::span(lanes).first(count), spare);
    }
  }
}

}  // namespace
}  // namespace smalti::interp
