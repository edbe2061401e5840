#include "interp/simd/scalar.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <numbers>
#include <vector>

#include "gtest/gtest.h"
#include "tests/interp/simd/support.h"

namespace smalti::interp {
namespace {

using enum LaneOp;
using enum ElementType;
using scalar::AsFloat;
using scalar::AsLane;

constexpr float kInf = std::numeric_limits<float>::infinity();
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
constexpr int64_t kMin = std::numeric_limits<int32_t>::min();
constexpr int64_t kMax = std::numeric_limits<int32_t>::max();

template <class Result, class Operand>
struct Case {
  LaneOp op;
  Result expected;
  Operand a;
  Operand b = 0;
};

Lane ToLane(float value) { return AsLane(value); }
Lane ToLane(int64_t value) { return static_cast<Lane>(value); }

template <class Result, class Operand>
void ExpectCases(const std::vector<Case<Result, Operand>>& cases) {
  for (const auto& [op, expected, a, b] : cases) {
    const Lane actual = ScalarOf(op, ToLane(a), ToLane(b));
    EXPECT_TRUE(IsSameResult(op, actual, ToLane(expected)))
        << "op " << static_cast<int>(op) << " of " << a << ", " << b << " gives " << std::hex
        << actual;
  }
}

TEST(ScalarTest, FloatArithmetic) {
  ExpectCases<float, float>({{kAddF, 5, 2, 3},
                             {kSubF, -1, 2, 3},
                             {kMulF, 6, 2, 3},
                             {kDivF, -kInf, -1, 0},
                             {kRemF, -1, -7, 3},
                             {kMaximumF, 3, 2, 3},
                             {kMaximumF, kNan, 1, kNan},
                             {kMaximumF, 0, -0.0F, 0},
                             {kMinimumF, kNan, kNan, 1},
                             {kMinimumF, -0.0F, 0, -0.0F},
                             {kMinimumF, 2, 2, 3},
                             {kNegF, -0.0F, 0},
                             {kAbsF, 2, -2},
                             {kFloor, -2, -1.5},
                             {kCeil, -0.0F, -0.5},
                             {kRound, -3, -2.5},
                             {kRoundEven, -2, -2.5},
                             {kSqrt, 3, 9},
                             {kRsqrt, 0.5, 4},
                             {kReciprocal, 0.25, 4}});
}

TEST(ScalarTest, Transcendentals) {
  ExpectCases<float, float>({{kExp, std::numbers::e_v<float>, 1},
                             {kExp2, 8, 3},
                             {kLog, std::numbers::ln2_v<float>, 2},
                             {kLog2, 3, 8},
                             {kLog1p, -kInf, -1},
                             {kPow, -8, -2, 3},
                             {kSin, 0.84147098F, 1},
                             {kCos, 0.540302306F, 1},
                             {kTan, 1.55740772F, 1},
                             {kAtan2, std::numbers::pi_v<float>, 0, -1},
                             {kTanh, 0.76159416F, 1},
                             {kErf, 0.84270079F, 1},
                             {kLogistic, 0.73105858F, 1}});
}

TEST(ScalarTest, FloatComparisons) {
  ExpectCases<int64_t, float>({{kIsFinite, -1, 1e38F},
                               {kIsFinite, 0, -kInf},
                               {kIsFinite, 0, kNan},
                               {kEqF, -1, 0, -0.0F},
                               {kEqF, 0, kNan, kNan},
                               {kLtF, -1, -2, -1},
                               {kLtF, 0, 1, 1},
                               {kLeF, -1, 1, 1},
                               {kLeF, 0, kNan, 1}});
}

TEST(ScalarTest, Integers) {
  ExpectCases<int64_t, int64_t>({{kAddI, kMin, kMax, 1},
                                 {kSubI, -1, 2, 3},
                                 {kMulI, -6, -2, 3},
                                 {kMulHighS, -1, -1, 2},
                                 {kMulHighU, 1, -1, 2},
                                 {kMinS, -1, -1, 1},
                                 {kMaxS, 1, -1, 1},
                                 {kMinU, 1, -1, 1},
                                 {kMaxU, -1, -1, 1},
                                 {kAbsI, 3, -3},
                                 {kAbsI, kMin, kMin},
                                 {kAnd, 2, 6, 3},
                                 {kOr, 7, 6, 3},
                                 {kXor, 5, 6, 3},
                                 {kShl, kMin, 1, 31},
                                 {kShl, 0, 1, 32},
                                 {kShrS, -2, -4, 1},
                                 {kShrS, -1, kMin, 32},
                                 {kShrU, 1, kMin, 31},
                                 {kShrU, 0, -1, -1},
                                 {kCountLeadingZeros, 32, 0},
                                 {kCountLeadingZeros, 29, 5},
                                 {kPopCount, 31, -2},
                                 {kEqI, -1, 2, 2},
                                 {kNeI, 0, 2, 2},
                                 {kLtS, -1, -1, 1},
                                 {kLtS, 0, 1, 1},
                                 {kLeS, -1, 1, 1},
                                 {kLeS, 0, 1, -1},
                                 {kLtU, 0, -1, 1},
                                 {kLeU, -1, 1, -1},
                                 {kSelect, 7, -1, 7},
                                 {kSelect, 0, 0, 7},
                                 {kSignExtend, -8, 0x18, 4},
                                 {kSignExtend, 7, 0x17, 4},
                                 {kSignExtend, kMax, kMax, 32}});
}

TEST(ScalarTest, DivisionNeverTraps) {
  ExpectCases<int64_t, int64_t>({{kDivS, -3, -7, 2},
                                 {kDivS, -1, 7, 0},
                                 {kDivS, kMin, kMin, -1},
                                 {kDivU, kMax, -1, 2},
                                 {kDivU, -1, 7, 0},
                                 {kRemS, -1, -7, 2},
                                 {kRemS, 7, 7, 0},
                                 {kRemS, 0, kMin, -1},
                                 {kRemU, 5, -1, 10},
                                 {kRemU, 7, 7, 0}});
}

TEST(ScalarTest, ConversionsSaturate) {
  ExpectCases<int64_t, float>({{kFloatToS, -1, -1.9F},
                               {kFloatToS, kMax, 0x1p31F},
                               {kFloatToS, kMin, -kInf},
                               {kFloatToS, 0, kNan},
                               {kTpuFloatToS, kMax, kNan},
                               {kFloatToU, 0, -5},
                               {kFloatToU, 3000000000, 3e9F},
                               {kFloatToU, -1, 0x1p32F},
                               {kFloatToU, 0, kNan}});
  ExpectCases<float, int64_t>({{kSToFloat, -1, -1}, {kUToFloat, 0x1p32F, -1}});
  ExpectCases<float, float>(
      {{kRoundToBf16, 256, 257}, {kRoundToBf16, 260, 259}, {kRoundToBf16, kInf, 3.4e38F}});
}

TEST(ScalarTest, ReducePrecision) {
  const auto as_f16 = [](float x) { return ScalarOf(kReducePrecision, AsLane(x), 5, 10); };
  EXPECT_EQ(as_f16(2049), AsLane(2048));
  EXPECT_EQ(as_f16(2051), AsLane(2052));
  EXPECT_EQ(as_f16(65519), AsLane(65504));
  EXPECT_EQ(as_f16(-65520), AsLane(-kInf));
  EXPECT_EQ(as_f16(0x1p-14F), AsLane(0x1p-14F));
  EXPECT_EQ(as_f16(-0x1p-15F), AsLane(-0.0F));
  EXPECT_EQ(as_f16(kNan), AsLane(kNan));
}

TEST(ScalarFormatsTest, IntegersExtendAndTruncate) {
  EXPECT_EQ(WidenScalar(kI1, 1), ~0U);
  EXPECT_EQ(WidenScalar(kI2, 1), 1U);
  EXPECT_EQ(WidenScalar(kI4, 8), ToLane(int64_t{-8}));
  EXPECT_EQ(NarrowScalar(kI1, ~0U), 1U);
  EXPECT_EQ(NarrowScalar(kI8, 0x1234), 0x34U);
}

TEST(ScalarFormatsTest, NarrowingUndoesWidening) {
  for (const ElementType type : AllTypes()) {
    for (uint32_t stored = 0; stored < 1U << std::min(BitsOf(type), 16); ++stored) {
      ASSERT_EQ(NarrowScalar(type, WidenScalar(type, stored)), stored) << NameOf(type);
    }
  }
}

// The figures are those of ml_dtypes' finfo and astype.
struct Model {
  ElementType type;
  int mantissa_bits;
  int least_exponent;
  double largest;
  float overflow;
};

constexpr Model kModels[] = {
    {kF4E2M1Fn, 1, 0, 6, 6},
    {kF8E4M3Fn, 3, -6, 448, kNan},
    {kF8E4M3B11Fnuz, 3, -10, 30, kNan},
    {kF8E5M2, 2, -14, 57344, kInf},
    {kF16, 10, -14, 65504, kInf},
    {kBf16, 7, -126, 0x1.fep127, kInf},
};

double SpacingAt(const Model& model, double x) {
  return std::ldexp(1.0,
                    std::max(x == 0 ? model.least_exponent : std::ilogb(x), model.least_exponent) -
                        model.mantissa_bits);
}

TEST(ScalarFormatsTest, PatternsCountUpThroughTheValues) {
  for (const Model& model : kModels) {
    uint32_t stored = 0;
    for (double value = 0; value <= model.largest; ++stored) {
      ASSERT_EQ(AsFloat(WidenScalar(model.type, stored)), value) << NameOf(model.type);
      const uint32_t negative = stored | 1U << (BitsOf(model.type) - 1);
      ASSERT_TRUE(value == 0 || AsFloat(WidenScalar(model.type, negative)) == -value);
      value += SpacingAt(model, value);
    }
  }
}

float RoundTo(const Model& model, float x) {
  const double spacing = std::isinf(x) ? 1 : SpacingAt(model, x);
  const double rounded = std::rint(x / spacing) * spacing;
  if (rounded == 0 && model.type == kF8E4M3B11Fnuz) return 0;
  return std::fabs(rounded) > model.largest ? std::copysign(model.overflow, x) : rounded;
}

TEST(ScalarFormatsTest, FloatsRoundToNearestEven) {
  for (const Model& model : kModels) {
    for (const auto& lanes : {RoundingBoundaries(model.type), RandomLanes(10000, 1)}) {
      for (const Lane lane : lanes) {
        if (scalar::IsNan(lane)) continue;
        const Lane actual = WidenScalar(model.type, NarrowScalar(model.type, lane));
        const float expected = RoundTo(model, AsFloat(lane));
        ASSERT_TRUE(std::isnan(expected) ? scalar::IsNan(actual) : actual == AsLane(expected))
            << NameOf(model.type) << " " << AsFloat(lane);
      }
    }
  }
}

TEST(ScalarFormatsTest, NansStayNansWhereThereAreAny) {
  for (const Lane nan : {0x7f800001U, 0x7fc00000U, 0xffffffffU}) {
    for (const ElementType type : {kF8E4M3Fn, kF8E4M3B11Fnuz, kF8E5M2, kF8E8M0Fnu, kF16, kBf16}) {
      EXPECT_TRUE(scalar::IsNan(WidenScalar(type, NarrowScalar(type, nan)))) << NameOf(type);
    }
    EXPECT_EQ(AsFloat(WidenScalar(kF4E2M1Fn, NarrowScalar(kF4E2M1Fn, nan))), 0);
  }
}

TEST(ScalarFormatsTest, PowersOfTwoRoundTiesUp) {
  for (int stored = 0; stored < 255; ++stored) {
    const float power = std::ldexp(1.0F, stored - 127);
    EXPECT_EQ(AsFloat(WidenScalar(kF8E8M0Fnu, stored)), power);
    EXPECT_EQ(NarrowScalar(kF8E8M0Fnu, AsLane(power * 1.5F) - 1), stored);
    EXPECT_EQ(NarrowScalar(kF8E8M0Fnu, AsLane(power * 1.5F)), stored + 1);
  }
  for (const float x : {0.0F, -0.0F, -1.0F, kInf})
    EXPECT_EQ(NarrowScalar(kF8E8M0Fnu, AsLane(x)), 255);
}

}  // namespace
}  // namespace smalti::interp
