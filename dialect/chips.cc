#include "dialect/chips.h"

#include <algorithm>
#include <array>

namespace smalti {
namespace {

constexpr int64_t kKiB = 1024;
constexpr int64_t kMiB = 1024 * kKiB;
constexpr int64_t kMB = 1'000'000;

// The figures are JAX's (jax/_src/tpu_info.py), except the scoped VMEM. That is libtpu's default on
// v4 to 7x, and is carried over to the chips before and after them.
constexpr auto kChips = std::to_array<Chip>({
    {"v2", "TPU v2", 2, 2, 1, 8, 16 * kMiB, 16 * kMiB, 16 * kKiB, 8'000 * kMB},
    {"v3", "TPU v3", 3, 2, 1, 8, 16 * kMiB, 16 * kMiB, 16 * kKiB, 17'200 * kMB},
    {"v4i", "TPU v4 lite", 4, 1, 1, 8, 16 * kMiB, 16 * kMiB, kMiB, 8'590 * kMB},
    {"v4", "TPU v4", 4, 2, 2, 8, 16 * kMiB, 16 * kMiB, kMiB, 34'400 * kMB},
    {"v5e", "TPU v5 lite", 5, 1, 1, 8, 128 * kMiB, 16 * kMiB, kMiB, 17'200 * kMB},
    {"v5p",
     "TPU v5",
     5,
     2,
     2,
     8,
     64 * kMiB,
     16 * kMiB,
     kMiB,
     103'000 * kMB,
     {4, 16, 8, 512 * kKiB}},
    {"v6e",
     "TPU v6 lite",
     6,
     1,
     1,
     8,
     128 * kMiB,
     32 * kMiB,
     kMiB,
     34'400 * kMB,
     {2, 16, 8, 256 * kKiB}},
    {"7", "TPU7", 7, 2, 1, 8, 64 * kMiB, 32 * kMiB, kMiB, 103'000 * kMB, {2, 16, 16, 512 * kKiB}},
    {"7x", "TPU7x", 7, 2, 1, 8, 64 * kMiB, 32 * kMiB, kMiB, 103'000 * kMB, {2, 16, 16, 512 * kKiB}},
    {"8i", "TPU8i", 8, 2, 1, 8, 192 * kMiB, 32 * kMiB, kMiB, 154'500 * kMB, {1, 4, 16, 512 * kKiB}},
    {"8t",
     "TPU8t",
     8,
     1,
     1,
     16,
     128 * kMiB,
     32 * kMiB,
     kMiB,
     231'000 * kMB,
     {2, 16, 16, 256 * kKiB}},
});

bool equalIgnoringCase(std::string_view a, std::string_view b) {
  auto lower = [](char c) { return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c; };
  return std::ranges::equal(a, b, {}, lower, lower);
}

}  // namespace

std::span<const Chip> allChips() { return kChips; }

const Chip* findChip(std::string_view name) {
  // JAX also knows some chips by kinds such as "TPU v5e".
  const bool hasPrefix = equalIgnoringCase(name.substr(0, 4), "TPU ");
  const std::string_view bare = hasPrefix ? name.substr(4) : name;
  for (const Chip& chip : kChips) {
    if (equalIgnoringCase(bare, chip.name) || equalIgnoringCase(name, chip.deviceKind))
      return &chip;
  }
  return nullptr;
}

}  // namespace smalti
