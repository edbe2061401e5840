// Results worked out by hand or in double precision, so that they do not rest on the scalar model.
#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <limits>
#include <random>
#include <string>
#include <vector>

#include "interp/matmul/matmul.h"
#include "interp/simd/float_mode.h"
#include "tests/interp/matmul/paths.h"

namespace smalti::interp::matmul {
namespace {

using enum MatmulPrecision;
using Floats = std::vector<float>;

constexpr float kInf = std::numeric_limits<float>::infinity();
constexpr float kMax = std::numeric_limits<float>::max();

template <typename T>
MatrixView RowMajor(const std::vector<T>& values, ElementType type, int64_t columns) {
  return {reinterpret_cast<const std::byte*>(values.data()), type, columns, 1};
}

class MatmulNumerics : public testing::TestWithParam<const Kernels*> {
 protected:
  static Floats Product(const Floats& lhs, const Floats& rhs, int64_t k,
                        MatmulPrecision precision) {
    const int64_t m = std::ssize(lhs) / k;
    const int64_t n = std::ssize(rhs) / k;
    std::vector<Lane> out(m * n);
    MatmulWith(*GetParam(), {m, n, k, RowMajor(lhs, ElementType::kF32, k),
                             RowMajor(rhs, ElementType::kF32, n), out.data(), n, false, precision});
    Floats result;
    result.reserve(out.size());
    for (const Lane lane : out) result.push_back(std::bit_cast<float>(lane));
    return result;
  }

  static float Dot(const Floats& lhs, const Floats& rhs, MatmulPrecision precision) {
    return Product(lhs, rhs, std::ssize(lhs), precision).front();
  }
};

TEST_P(MatmulNumerics, EachPrecisionKeepsItsOwnBits) {
  EXPECT_EQ(Dot({0x1.01p0F}, {1}, kBf16), 1);  // Ties go to even.
  EXPECT_EQ(Dot({0x1.03p0F}, {1}, kBf16), 0x1.04p0F);
  const Floats x = {1 + 0x1p-10F};
  EXPECT_EQ(Dot(x, x, kBf16), 1);
  EXPECT_EQ(Dot(x, x, kBf16x3), 1 + 0x1p-9F);
  EXPECT_EQ(Dot(x, x, kF32), 1 + 0x1p-9F + 0x1p-20F);
}

TEST_P(MatmulNumerics, SumsInRunsOf128) {
  // Beside 2^24 each 1 is lost, but a later run's ones arrive together.
  Floats lhs(128 * 5, 1);
  lhs[1] = 0x1p24F;
  for (const MatmulPrecision precision : {kBf16, kBf16x3, kF32}) {
    EXPECT_EQ(Dot(lhs, Floats(lhs.size(), 1), precision), 0x1p24F + 128 * 4);
  }
}

TEST_P(MatmulNumerics, ErrorsAreThoseOfThePrecision) {
  constexpr int64_t kSize = 40;
  std::mt19937 random(1);
  std::uniform_real_distribution<float> uniform(-1, 1);
  Floats lhs(kSize * kSize);
  Floats rhs(kSize * kSize);
  for (float& x : lhs) x = uniform(random);
  for (float& x : rhs) x = uniform(random);
  for (const auto& [precision, bound] :
       {std::pair(kBf16, 0x1p-7), std::pair(kBf16x3, 0x1p-15), std::pair(kF32, 0x1p-21)}) {
    const Floats out = Product(lhs, rhs, kSize, precision);
    for (int64_t i = 0; i < kSize * kSize; ++i) {
      double exact = 0;
      double magnitude = 0;
      for (int64_t k = 0; k < kSize; ++k) {
        const double product = double{lhs[i / kSize * kSize + k]} * rhs[k * kSize + i % kSize];
        exact += product;
        magnitude += std::abs(product);
      }
      ASSERT_NEAR(out[i], exact, bound * magnitude);
    }
  }
}

TEST_P(MatmulNumerics, InfinitiesStayInfinite) {
  for (const MatmulPrecision precision : {kBf16, kBf16x3, kF32}) {
    // Low parts that are zero, positive and negative.
    for (const float x : {1.0F, 1 + 0x1p-10F, 1 - 0x1p-10F}) {
      EXPECT_EQ(Dot({kInf}, {x}, precision), kInf);
      EXPECT_EQ(Dot({1, 1, x}, {1, 1, -kInf}, precision), -kInf);
      EXPECT_EQ(Dot({0x1p100F * x}, {0x1p100F * x}, precision), kInf);
    }
    EXPECT_EQ(Dot({kInf}, {-kInf}, precision), -kInf);
    EXPECT_TRUE(std::isnan(Dot({kInf}, {0}, precision)));
    EXPECT_TRUE(std::isnan(Dot({kInf, -kInf}, {1, 1}, precision)));
  }
}

TEST_P(MatmulNumerics, OnlyBf16RoundsTheLargestFloatToInfinity) {
  EXPECT_EQ(Dot({kMax}, {0.25}, kBf16), kInf);
  EXPECT_EQ(Dot({kMax}, {0.25}, kBf16x3), 0x1p126F);
  EXPECT_EQ(Dot({kMax}, {0.25}, kF32), kMax / 4);
}

TEST_P(MatmulNumerics, ANanTouchesOnlyItsRowOrColumn) {
  constexpr int64_t kM = 13;
  constexpr int64_t kN = 70;
  constexpr int64_t kK = 5;
  const auto nan = std::bit_cast<float>(0x7f800001);  // Its payload is lost by truncation.
  Floats lhs(kM * kK, 1);
  Floats rhs(kK * kN, 1);
  lhs[7 * kK] = nan;
  rhs[(kK - 1) * kN + 65] = nan;
  for (const MatmulPrecision precision : {kBf16, kBf16x3, kF32}) {
    const Floats out = Product(lhs, rhs, kK, precision);
    for (int64_t i = 0; i < kM * kN; ++i) {
      ASSERT_TRUE(i / kN == 7 || i % kN == 65 ? std::isnan(out[i]) : out[i] == kK) << i;
    }
  }
}

TEST_P(MatmulNumerics, ZerosTimesOneInfinityAreNanInItsColumn) {
  constexpr int64_t kM = 18;
  constexpr int64_t kN = 600;
  constexpr int64_t kK = 300;
  for (const auto& [depth, column] : {std::pair(5, 0), {127, 63}, {255, 300}, {299, 599}}) {
    Floats rhs(kK * kN, 1);
    rhs[depth * kN + column] = kInf;
    for (const MatmulPrecision precision : {kBf16, kBf16x3, kF32}) {
      const Floats out = Product(Floats(kM * kK), rhs, kK, precision);
      for (int64_t i = 0; i < kM * kN; ++i)
        ASSERT_TRUE(i % kN == column ? std::isnan(out[i]) : out[i] == 0) << i;
    }
  }
}

TEST_P(MatmulNumerics, OnlyF32FollowsTheThreadsSubnormalMode) {
  const Floats largest_subnormal = {0x1.fffffcp-127F};
  for (const MatmulPrecision precision : {kBf16, kBf16x3}) {
    EXPECT_EQ(Dot(largest_subnormal, {0x1p100F}, precision), 0);
    EXPECT_EQ(Dot({0x1p-70F}, {0x1p-70F}, precision), 0);
  }
  // Coming after those, this also shows that they put the mode back.
  EXPECT_EQ(Dot(largest_subnormal, {0x1p100F}, kF32), 0x1.fffffcp-27F);
  EXPECT_EQ(std::bit_cast<Lane>(Dot({0x1p-70F}, {0x1p-70F}, kF32)), 1U << 9);
  const FloatMode mode(/*flush_subnormals=*/true);
  EXPECT_EQ(Dot(largest_subnormal, {0x1p100F}, kF32), 0);
}

TEST_P(MatmulNumerics, IntegerSumsWrap) {
  const std::vector<int16_t> lowest(3, -32768);
  Lane out = 5;
  MatmulWith(*GetParam(), {1, 1, 3, RowMajor(lowest, ElementType::kI16, 3),
                           RowMajor(lowest, ElementType::kI16, 1), &out, 1, true, kBf16});
  EXPECT_EQ(out, 0xc0000005);
}

INSTANTIATE_TEST_SUITE_P(EachPath, MatmulNumerics, testing::ValuesIn(AllPaths()),
                         [](const auto& path) { return std::string(path.param->name); });

TEST(Matmul, MultipliesIntegersByFloats) {
  const std::vector<int8_t> lhs = {1, -2, 3, 4};
  const Floats rhs = {0.5, 8};
  std::vector<Lane> out(2);
  Matmul({2, 1, 2, RowMajor(lhs, ElementType::kI8, 2), RowMajor(rhs, ElementType::kF32, 1),
          out.data(), 1, false, kBf16});
  EXPECT_EQ(std::bit_cast<float>(out[0]), -15.5);
  EXPECT_EQ(std::bit_cast<float>(out[1]), 33.5);
}

TEST(MatmulNumerics, TheLargestProductsOfBytesAndNibblesDoNotOverflow) {
  constexpr int64_t kDepth = 3000;
  const std::vector<int8_t> lhs(2 * kDepth, -128);
  for (const int8_t nibble : {int8_t{7}, int8_t{-8}}) {
    const std::vector<int8_t> rhs(kDepth * 2, static_cast<int8_t>(nibble & 0xF));
    for (const Kernels* path : AllPaths()) {
      std::vector<Lane> out(4);
      MatmulWith(*path, {2, 2, kDepth, RowMajor(lhs, ElementType::kI8, kDepth),
                         RowMajor(rhs, ElementType::kI4, 2), out.data(), 2, false,
                         MatmulPrecision::kBf16});
      EXPECT_EQ(out, std::vector(4, static_cast<Lane>(kDepth * -128 * nibble))) << path->name;
    }
  }
}

}  // namespace
}  // namespace smalti::interp::matmul
