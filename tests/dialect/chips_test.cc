#include "dialect/chips.h"

#include <gtest/gtest.h>

namespace smalti {
namespace {

TEST(Chips, EachIsFoundByItsNameAndItsKind) {
  for (const Chip& chip : allChips()) {
    EXPECT_EQ(findChip(chip.name), &chip);
    EXPECT_EQ(findChip(chip.deviceKind), &chip);
  }
}

TEST(Chips, TakesJaxsOtherKindsInAnyCase) {
  EXPECT_EQ(findChip("tpu V5E"), findChip("TPU v5 lite"));
  EXPECT_EQ(findChip("TPU v5")->name, "v5p");
  EXPECT_EQ(findChip("7X")->name, "7x");
}

TEST(Chips, RefusesOtherNames) {
  for (const char* name : {"", "TPU ", "v5", "v6e ", "v9"})
    EXPECT_EQ(findChip(name), nullptr) << name;
}

TEST(Chips, OnlyV4AndV5pAreMegacore) {
  for (const Chip& chip : allChips()) {
    EXPECT_EQ(chip.coresPerDevice, chip.name == "v4" || chip.name == "v5p" ? 2 : 1) << chip.name;
  }
}

}  // namespace
}  // namespace smalti
