#include "tests/interp/simd/support.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <random>
#include <utility>

#include "hwy/targets.h"
#include "interp/simd/kernels.h"
#include "interp/simd/scalar.h"

namespace smalti::interp {
namespace {

using scalar::AsLane;

constexpr size_t kGuardBytes = 256;

template <size_t... ops>
constexpr auto ScalarFunctions(std::index_sequence<ops...>) {
  return std::array{&Scalar<static_cast<LaneOp>(ops)>...};
}

}  // namespace

std::vector<int64_t> Targets() {
  static const std::vector<int64_t> kTargets = hwy::SupportedAndGeneratedTargets();
  return kTargets;
}

void UseTarget(int64_t target) {
  hwy::SetSupportedTargetsForTest(target);
  ASSERT_STREQ(InstructionSetName(), hwy::TargetName(target));
}

std::string NameOfMode(const testing::TestParamInfo<Mode>& info) {
  const auto [target, flushes] = info.param;
  return std::string(hwy::TargetName(target)) + (flushes ? "_Flushing" : "_Gradual");
}

void KernelTest::SetUp() {
  UseTarget(std::get<0>(GetParam()));
  mode_.emplace(flushes());
  const volatile Lane least_subnormal = 1;
  ASSERT_EQ(ScalarOf(LaneOp::kAddF, least_subnormal, least_subnormal), flushes() ? 0 : 2);
}

void KernelTest::TearDown() {
  mode_.reset();
  hwy::SetSupportedTargetsForTest(0);
}

GuardedBytes::GuardedBytes(size_t size) {
  const size_t page = sysconf(_SC_PAGESIZE);
  const size_t usable = (kGuardBytes + size + page - 1) / page * page;
  void* start = mmap(nullptr, usable + page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  EXPECT_EQ(mprotect(start, usable, PROT_READ | PROT_WRITE), 0);
  mapping_ = {static_cast<std::byte*>(start), usable + page};
  bytes_ = mapping_.data() + usable - size;
  std::fill(bytes_ - kGuardBytes, bytes_ + size, kFill);
}

GuardedBytes::GuardedBytes(std::span<const Lane> lanes) : GuardedBytes(lanes.size_bytes()) {
  std::ranges::copy(std::as_bytes(lanes), bytes_);
}

GuardedBytes::~GuardedBytes() {
  EXPECT_EQ(std::count(bytes_ - kGuardBytes, bytes_, kFill), std::ptrdiff_t{kGuardBytes});
  munmap(mapping_.data(), mapping_.size());
}

uint32_t GuardedBytes::Get(int element_bytes, int64_t index) const {
  uint32_t value = 0;
  std::memcpy(&value, bytes_ + index * element_bytes, element_bytes);
  return value;
}

void GuardedBytes::Set(int element_bytes, int64_t index, uint32_t value) {
  std::memcpy(bytes_ + index * element_bytes, &value, element_bytes);
}

Lane ScalarOf(LaneOp op, Lane a, Lane b, Lane c) {
  static constexpr auto kFunctions =
      ScalarFunctions(std::make_index_sequence<static_cast<size_t>(LaneOp::kCount)>());
  return kFunctions[static_cast<size_t>(op)](a, b, c);
}

std::vector<Lane> RunKernel(LaneOp op, const std::vector<Lane>& a) {
  std::vector<Lane> out(a.size());
  KernelFor(op)(out.data(), a.data(), nullptr, nullptr, std::ssize(a));
  return out;
}

bool IsSameResult(LaneOp op, Lane actual, Lane expected) {
  const bool computes_float = scalar::IsFloatArithmetic(op) || scalar::IsTranscendental(op);
  return actual == expected || (computes_float && scalar::IsNan(actual) && scalar::IsNan(expected));
}

std::vector<Lane> SpecialLanes() {
  std::vector<Lane> centres = {
      0, 3, 32, 0x8000, scalar::kImplicitBit, scalar::kInfinity, scalar::kQuietNan};
  for (const float x : {0.5F, 1.0F, 1.5F, 2.5F, 0x1p23F, 0x1p24F, 0x1p31F, 0x1p32F, 1e38F})
    centres.push_back(AsLane(x));
  std::vector<Lane> lanes;
  for (const Lane centre : centres) {
    for (const Lane lane : {centre - 1, centre, centre + 1})
      lanes.insert(lanes.end(), {lane, lane ^ scalar::kSignBit});
  }
  return lanes;
}

std::vector<Lane> RandomLanes(size_t count, uint32_t seed) {
  static const std::vector<Lane> kSpecials = SpecialLanes();
  std::mt19937 random(seed);
  std::vector<Lane> lanes(count);
  for (Lane& lane : lanes) {
    const auto bits = static_cast<int32_t>(random());
    const Lane choices[] = {static_cast<Lane>(bits), AsLane(static_cast<float>(bits) * 0x1p-26F),
                            static_cast<Lane>(bits % 40), kSpecials[random() % kSpecials.size()]};
    lane = choices[random() % std::size(choices)];
  }
  return lanes;
}

std::vector<Lane> RoundingBoundaries(ElementType type) {
  std::vector<Lane> values;
  for (uint32_t stored = 0; stored < 1U << BitsOf(type); ++stored) {
    if (const Lane lane = WidenScalar(type, stored); lane < scalar::kInfinity)
      values.push_back(lane);
  }
  // The tie past the largest value decides overflow.
  values.push_back(2 * values.back() - values[values.size() - 2]);
  std::vector<Lane> lanes;
  for (size_t i = 0; i + 1 < values.size(); ++i) {
    const bool is_tiny = values[i + 1] > 2 * scalar::kImplicitBit && values[i] == 0;
    const Lane tie =
        is_tiny ? values[i + 1] - scalar::kImplicitBit : (values[i] + values[i + 1]) / 2;
    for (const Lane lane : {values[i], tie - 1, tie, tie + 1})
      lanes.insert(lanes.end(), {lane, lane ^ scalar::kSignBit});
  }
  return lanes;
}

std::vector<ElementType> AllTypes() {
  std::vector<ElementType> types(kElementTraits.size());
  for (size_t i = 0; i < types.size(); ++i) types[i] = static_cast<ElementType>(i);
  return types;
}

}  // namespace smalti::interp
