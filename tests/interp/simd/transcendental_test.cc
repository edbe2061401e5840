#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <numbers>
#include <vector>

#include "gtest/gtest.h"
#include "interp/simd/kernels.h"
#include "interp/simd/scalar.h"
#include "tests/interp/simd/support.h"

namespace smalti::interp {
namespace {

using enum LaneOp;
using scalar::AsFloat;
using scalar::AsLane;

class TranscendentalTest : public KernelTest {};
SMALTI_TEST_IN_EVERY_MODE(TranscendentalTest);

struct Function {
  const char* name;
  LaneOp op;
  double (*reference)(double);
  double most_ulps;
};

constexpr Function kFunctions[] = {
    {"exp", kExp, [](double x) { return std::exp(x); }, 1.1},
    {"exp2", kExp2, [](double x) { return std::exp2(x); }, 1.1},
    {"log", kLog, [](double x) { return std::log(x); }, 1.1},
    {"log2", kLog2, [](double x) { return std::log2(x); }, 2},
    {"log1p", kLog1p, [](double x) { return std::log1p(x); }, 2},
    {"sin", kSin, [](double x) { return std::sin(x); }, 2},
    {"cos", kCos, [](double x) { return std::cos(x); }, 2},
    {"tan", kTan, [](double x) { return std::tan(x); }, 4},
    {"tanh", kTanh, [](double x) { return std::tanh(x); }, 3},
    {"erf", kErf, [](double x) { return std::erf(x); }, 1.5},
    {"logistic", kLogistic, [](double x) { return 1 / (1 + std::exp(-x)); }, 3},
};

// Every exponent; densely, the range where the functions bend; and the hardest angles to reduce.
std::vector<Lane> Arguments() {
  std::vector<Lane> lanes = SpecialLanes();
  for (uint64_t bits = 0; bits >> 32 == 0; bits += 131071) lanes.push_back(bits);
  for (int i = -10000; i <= 10000; ++i)
    lanes.insert(lanes.end(), {AsLane(i * 0.0157F), AsLane(i * 0.00043F)});
  for (int i = 1; i < 90000; i += 7) lanes.push_back(AsLane(i * std::numbers::pi / 2));
  // Where exp overflows, turns subnormal and vanishes.
  for (const float edge : {88.72284F, -87.33655F, -103.97208F, 128.0F, -126.0F, -150.0F}) {
    for (int step = -4; step <= 4; ++step) lanes.push_back(AsLane(edge) + step);
  }
  return lanes;
}

// Infinite unless NaNs, infinities and signs are exactly right.
double UlpsBetween(Lane actual, double expected, bool flushes) {
  constexpr double kWrong = std::numeric_limits<double>::infinity();
  constexpr double kLeastNormal = std::numeric_limits<float>::min();
  const float value = AsFloat(actual);
  if (std::isnan(expected) || std::isnan(value))
    return std::isnan(expected) == std::isnan(value) ? 0 : kWrong;
  if (std::signbit(expected) != std::signbit(value)) return kWrong;
  const auto rounded = static_cast<float>(expected);
  if (expected == 0 || std::isinf(rounded)) return actual == AsLane(rounded) ? 0 : kWrong;
  const Lane magnitude = actual & ~scalar::kSignBit;
  if (flushes && magnitude < scalar::kImplicitBit)
    return magnitude == 0 && std::fabs(expected) < kLeastNormal ? 0 : kWrong;
  const int exponent = std::ilogb(std::max(std::fabs(expected), kLeastNormal));
  return std::ldexp(std::fabs(value - expected), scalar::kMantissaBits - exponent);
}

TEST_P(TranscendentalTest, IsCloseToDoublePrecision) {
  const std::vector<Lane> in = Arguments();
  for (const Function& function : kFunctions) {
    const std::vector<Lane> out = RunKernel(function.op, in);
    for (size_t i = 0; i < in.size(); ++i) {
      const double expected = function.reference(AsFloat(in[i]));
      ASSERT_LE(UlpsBetween(out[i], expected, flushes()), function.most_ulps)
          << function.name << " of " << AsFloat(in[i]) << " gives " << AsFloat(out[i]);
    }
  }
}

TEST_P(TranscendentalTest, GivesTheBitsOfTheBestInstructionSet) {
  const std::vector<Lane> in = Arguments();
  for (const Function& function : kFunctions) {
    UseTarget(Targets().front());
    const std::vector<Lane> expected = RunKernel(function.op, in);
    UseTarget(std::get<0>(GetParam()));
    const std::vector<Lane> out = RunKernel(function.op, in);
    for (size_t i = 0; i < in.size(); ++i) {
      ASSERT_TRUE(IsSameResult(function.op, out[i], expected[i]))
          << function.name << " of " << AsFloat(in[i]);
    }
  }
}

Lane Of(LaneOp op, float x) { return RunKernel(op, {AsLane(x)})[0]; }

// Exponentials take a shorter way where all the neighbours are moderate.
TEST_P(TranscendentalTest, NoExponentialDependsOnItsNeighbours) {
  const std::vector<Lane> arguments = Arguments();
  for (const LaneOp op : {kExp, kExp2}) {
    for (size_t i = 0; i < arguments.size(); i += 3) {
      std::vector<Lane> in(128);
      in[i % in.size()] = arguments[i];
      ASSERT_TRUE(IsSameResult(op, RunKernel(op, in)[i % in.size()], Of(op, AsFloat(arguments[i]))))
          << AsFloat(arguments[i]);
    }
  }
}

TEST_P(TranscendentalTest, PowersOfTwoAreExact) {
  for (int n = flushes() ? -126 : -149; n <= 127; ++n) {
    const float power = std::ldexp(1.0F, n);
    EXPECT_EQ(Of(kExp2, n), AsLane(power)) << n;
    EXPECT_EQ(Of(kLog2, power), AsLane(n)) << n;
  }
}

TEST_P(TranscendentalTest, LimitsAreExact) {
  for (const float huge : {200.0F, 1e38F, std::numeric_limits<float>::infinity()}) {
    for (const LaneOp op : {kExp, kExp2, kLogistic}) EXPECT_EQ(Of(op, -huge), AsLane(0));
    for (const LaneOp op : {kTanh, kErf}) EXPECT_EQ(Of(op, -huge), AsLane(-1));
    for (const LaneOp op : {kLogistic, kTanh, kErf}) EXPECT_EQ(Of(op, huge), AsLane(1));
  }
  EXPECT_EQ(Of(kExp, 0), AsLane(1));
  EXPECT_EQ(Of(kCos, 0), AsLane(1));
  EXPECT_EQ(Of(kLogistic, 0), AsLane(0.5F));
}

}  // namespace
}  // namespace smalti::interp
