// The cutting of a matmul into tasks.
#include "interp/ops/contract.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <vector>

namespace smalti::interp::ops {
namespace {

// With strides of zero, one element stands for a large matrix.
constexpr float kOne = 1;
constexpr int64_t kRows = 256;
constexpr int64_t kDepth = 1 << 16;

std::vector<Lane> ProductOfOnes(absl::FunctionRef<bool()> should_stop) {
  const Dims shape = {kRows, kDepth};
  const Dims strides = {0, 0};
  const ContractionAxes axes = {.batch = {}, .free = {0}, .contracting = {1}};
  const Factor ones = {reinterpret_cast<const std::byte*>(&kOne), ElementType::kF32, shape, strides,
                       axes};
  std::vector<Lane> out(kRows * kRows);
  Contract(ones, ones, MatmulPrecision::kBf16, /*accumulate=*/false, /*threads=*/1, out.data(),
           should_stop);
  return out;
}

int64_t CountFinished(const std::vector<Lane>& out) {
  return std::ranges::count(out, std::bit_cast<Lane>(static_cast<float>(kDepth)));
}

TEST(ContractTest, ALongMatmulCanBeStoppedPartWay) {
  EXPECT_EQ(CountFinished(ProductOfOnes([] { return false; })), kRows * kRows);
  int asked = 0;
  EXPECT_EQ(CountFinished(ProductOfOnes([&] { return ++asked > 1; })), kRows * kRows / 2);
}

}  // namespace
}  // namespace smalti::interp::ops
