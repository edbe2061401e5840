#include "interp/runtime/host_memory.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "interp/plan/plan.h"

namespace smalti::interp {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

constexpr int64_t kMiB = 1 << 20;

TEST(Footprint, CountsAnAliasedArrayOnce) {
  const auto program = std::get<0>(Plan(R"(
smalti.kernel @k() {
  %x = smalti.input : tensor<1024x1024xf32> -> !smalti.ref<1024x1024xf32, hbm>
  %table = smalti.input : tensor<2048x1024xf32> -> !smalti.ref<2048x1024xf32, hbm>
  %y = smalti.output {aliases = 0} : tensor<1024x1024xf32> -> !smalti.ref<1024x1024xf32, hbm>
})",
                                        "test.mlir"));
  EXPECT_FALSE(RefuseIfTooLarge(*program, 12 * kMiB));
  const auto refusal = RefuseIfTooLarge(*program, 12 * kMiB - 1);
  ASSERT_TRUE(refusal);
  EXPECT_THAT(refusal->context, ElementsAre(HasSubstr("`table`"), HasSubstr("`y`")));
}

TEST(Footprint, CountsTheVectorsThatAreLiveTogether) {
  const auto program = std::get<0>(Plan(R"(
!big = vector<1024x1024xi32>
smalti.kernel @k() {
  %c0 = arith.constant 0 : i32
  %y = smalti.output : tensor<1xi32> -> !smalti.ref<1xi32, smem>
  %a = smalti.iota axis 0 : !big
  %b = smalti.rotate %a by %c0 axis 0 : !big
  %c = smalti.rotate %b by %c0 axis 1 : !big
  %d = smalti.rotate %c by %c0 axis 0 : !big
  %first = vector.extract %d[0, 0] : i32 from !big
  smalti.store %first, %y[%c0] : i32 -> !smalti.ref<1xi32, smem>
})",
                                        "test.mlir"));
  EXPECT_FALSE(RefuseIfTooLarge(*program, 9 * kMiB));
  const auto refusal = RefuseIfTooLarge(*program, 7 * kMiB);
  ASSERT_TRUE(refusal);
  EXPECT_THAT(refusal->context, ElementsAre(HasSubstr("vectors")));
}

}  // namespace
}  // namespace smalti::interp
