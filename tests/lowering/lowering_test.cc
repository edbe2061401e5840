// What the lit tests cannot see: the interfaces that the Python binding calls.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <random>

#include "lowering/listing.h"

namespace smalti {
namespace {

using ::testing::ElementsAre;
using ::testing::FieldsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;
using ::testing::Pair;

constexpr std::string_view kKernel = R"(
smalti.kernel @copy(%i: arbitrary 2, %j: parallel ?) attributes {has_side_effects} {
  %lengths = smalti.prefetch : !smalti.ref<4xi32, smem>
  %x = smalti.input {resident} : tensor<8x128xbf16> -> !smalti.ref<8x128xbf16, vmem>
  %y = smalti.output {aliases = 1} : tensor<8x128xbf16> -> !smalti.ref<8x128xbf16, any>
  smalti.delay %i loc(callsite("inner.py":3:5 to :9 at "outer.py":7:1 to 8:4))
} loc("site.py":20:2))";

MosaicKernel Exported() { return std::get<MosaicKernel>(exportMosaic(kKernel, "copy.mlir")); }

TEST(Describe, GivesTheCallWithoutItsBody) {
  const auto call = std::get<CustomCall>(describeKernel(kKernel, "copy.mlir"));
  EXPECT_EQ(call.kernelName, "copy");
  EXPECT_EQ(call.sideEffects, SideEffects::kAlways);
  EXPECT_THAT(call.operands, ElementsAre(FieldsAre(IsEmpty(), "i32", "", "grid_size_1", ""),
                                         FieldsAre(ElementsAre(4), "i32", "", "lengths", ""),
                                         FieldsAre(ElementsAre(8, 128), "bf16", "vmem", "x", "")));
  EXPECT_THAT(call.results, ElementsAre(FieldsAre(ElementsAre(8, 128), "bf16", "", "y", "")));
  EXPECT_THAT(call.aliases, ElementsAre(Pair(2, 0)));
  EXPECT_THAT(call.backendConfig, Not(HasSubstr("body")));
}

TEST(Describe, PlacesAnErrorInTheNamedFile) {
  const auto error =
      std::get<SourceError>(describeKernel("smalti.kernel @k() {\n  oops\n}", "k.mlir"));
  EXPECT_THAT(error.message, HasSubstr("oops"));
  EXPECT_THAT(error.frames, ElementsAre(FieldsAre("k.mlir", 2, 3, 0, 0)));
}

TEST(Export, WritesVersionZeroBytecodeIntoTheConfig) {
  const MosaicKernel kernel = Exported();
  EXPECT_EQ(kernel.bytecode.substr(0, 5), "ML\xEFR\x01");
  EXPECT_THAT(kernel.call.backendConfig, HasSubstr(R"("body":"TUzvUgF)"));
}

TEST(Import, GivesAllTheFramesOfAnError) {
  const MosaicKernel kernel = Exported();
  auto text = std::get<std::string>(makeListing(kernel, /*withLocations=*/true));
  text.replace(text.find("tpu.delay"), 9, "tpu.novel");
  EXPECT_THAT(std::get<SourceError>(importMosaic(text, kernel.call)).frames,
              ElementsAre(FieldsAre("inner.py", 3, 5, 3, 9), FieldsAre("outer.py", 7, 1, 8, 4)));
}

TEST(Import, GivesOneKernelInEitherFormat) {
  const MosaicKernel kernel = Exported();
  const auto text = std::get<std::string>(makeListing(kernel, /*withLocations=*/true));
  for (const ModuleFormat format : {ModuleFormat::kText, ModuleFormat::kBytecode}) {
    const auto module = std::get<std::string>(importMosaic(text, kernel.call, format));
    EXPECT_EQ(module.starts_with("ML\xEFR"), format == ModuleFormat::kBytecode);
    EXPECT_EQ(std::get<MosaicKernel>(exportMosaic(module, "again")).bytecode, kernel.bytecode);
  }
}

TEST(Import, RefusesBytecodeAndBadConfigs) {
  MosaicKernel kernel = Exported();
  EXPECT_THAT(std::get<SourceError>(importMosaic(kernel.bytecode, kernel.call)).message,
              HasSubstr("it is bytecode, not text"));
  for (const std::string& config :
       {std::string("[]"), std::string("{"), std::string(100000, '[')}) {
    kernel.call.backendConfig = config;
    EXPECT_THAT(std::get<SourceError>(importMosaic("", kernel.call)).message,
                HasSubstr("configuration is not a JSON object"));
  }
}

TEST(Import, ReportsEveryTruncationAtTheCallSite) {
  const MosaicKernel kernel = Exported();
  const auto text = std::get<std::string>(makeListing(kernel, /*withLocations=*/false));
  std::minstd_rand random(1);
  for (int i = 0; i < 100; ++i) {
    const auto result = importMosaic(text.substr(0, random() % (text.size() - 2)), kernel.call);
    EXPECT_THAT(std::get<SourceError>(result).frames,
                ElementsAre(FieldsAre("site.py", 20, 2, 0, 0)));
  }
}

}  // namespace
}  // namespace smalti
