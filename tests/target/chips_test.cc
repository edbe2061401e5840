#include "target/chips.h"

#include <gtest/gtest.h>

#include <utility>

namespace smalti {
namespace {

TEST(Chips, EachIsFoundByItsNameAndItsKind) {
  for (const Chip& chip : AllChips()) {
    EXPECT_EQ(FindChip(chip.name), &chip);
    EXPECT_EQ(FindChip(chip.device_kind), &chip);
  }
}

TEST(Chips, TakesJaxsOtherKindsInAnyCase) {
  EXPECT_EQ(FindChip("tpu V5E"), FindChip("TPU v5 lite"));
  EXPECT_EQ(FindChip("TPU v5")->name, "v5p");
  EXPECT_EQ(FindChip("7X")->name, "7x");
}

TEST(Chips, RefusesOtherNames) {
  for (const char* name : {"", "TPU ", "v5", "v6e ", "v9"})
    EXPECT_EQ(FindChip(name), nullptr) << name;
}

TEST(Chips, EachRowIsConsistent) {
  for (const Chip& chip : AllChips()) {
    SCOPED_TRACE(chip.name);
    EXPECT_EQ(chip.cores_per_chip % chip.cores_per_device, 0);
    EXPECT_LE(chip.default_scoped_vmem_bytes, chip.vmem_bytes);
    EXPECT_EQ(chip.sparse.cores == 0, chip.sparse.subcore_vmem_bytes == 0);
    EXPECT_TRUE(!chip.has_one_chip_slice || !chip.libtpu_family.empty());
  }
}

TEST(Chips, FiguresGiveThePublishedPeaks) {
  for (const auto& [name, teraflops] :
       {std::pair{"v4", 275}, {"v5e", 197}, {"v5p", 459}, {"v6e", 918}, {"7x", 1153}}) {
    const Chip& chip = *FindChip(name);
    EXPECT_NEAR(chip.figures->flops_per_second() * chip.cores_per_device / 1e12, teraflops, 1)
        << name;
  }
}

TEST(Chips, OnlyV4AndV5pAreMegacore) {
  for (const Chip& chip : AllChips()) {
    EXPECT_EQ(chip.cores_per_device, chip.name == "v4" || chip.name == "v5p" ? 2 : 1) << chip.name;
  }
}

}  // namespace
}  // namespace smalti
