#include "target/chips.h"

#include <algorithm>
#include <array>

namespace smalti {
namespace {

constexpr int64_t kKiB = 1024;
constexpr int64_t kMiB = 1024 * kKiB;
constexpr int64_t kMB = 1'000'000;

// docs/timing.md gives the sources of the timing figures.

constexpr Issue kIssueV4{
    .matrix_units = 4,
    .matrix_side = 128,
    .matrix_rows = 1,
    .int8_speed_up = 1,
    .float8_speed_up = 1,
    .weight_cycles = 64,
    .matrix_latency = 92,
    .sums_in_place = false,
    .has_bf16_vectors = false,
    .vector_ops = 2,
    .loads = 1,
    .stores = 1,
    .cross_lane_ops = 0.25,
    .transcendentals = 0.5,
};

constexpr Issue kIssueV5{
    .matrix_units = 4,
    .matrix_side = 128,
    .matrix_rows = 1,
    .int8_speed_up = 2,
    .float8_speed_up = 1,
    .weight_cycles = 32,
    .matrix_latency = 125,
    .sums_in_place = false,
    .has_bf16_vectors = false,
    .vector_ops = 4,
    .loads = 3,
    .stores = 1,
    .cross_lane_ops = 0.375,
    .transcendentals = 1,
};

constexpr Issue kIssueV6{
    .matrix_units = 2,
    .matrix_side = 256,
    .matrix_rows = 2,
    .int8_speed_up = 2,
    .float8_speed_up = 1,
    .weight_cycles = 64,
    .matrix_latency = 180,
    .sums_in_place = false,
    .has_bf16_vectors = true,
    .vector_ops = 4,
    .loads = 3,
    .stores = 2,
    .cross_lane_ops = 0.5,
    .transcendentals = 1,
};

constexpr Issue kIssueV7{
    .matrix_units = 2,
    .matrix_side = 256,
    .matrix_rows = 2,
    .int8_speed_up = 1,
    .float8_speed_up = 2,
    .weight_cycles = 64,
    .matrix_latency = 200,
    .sums_in_place = true,
    .has_bf16_vectors = true,
    .vector_ops = 4,
    .loads = 3,
    .stores = 2,
    .cross_lane_ops = 0.5,
    .transcendentals = 1,
};

constexpr Figures kFiguresV4{
    .hertz = 1.05e9,
    .registers = 32,
    .issue = kIssueV4,
    .hbm_bytes_per_second = 1230e9,
    .link_bytes_per_second = 45e9,
    .links = 6,
    .fitted = {.hbm_share = 0.79,
               .dma_seconds = 450e-9,
               .overlap = 3,
               .model_scale = 1,
               .schedule_scale = 1,
               .xla_hbm_share = 0.8,
               .xla_op_seconds = 1e-6},
};

constexpr Figures kFiguresV5e{
    .hertz = 1.5e9,
    .registers = 64,
    .issue = kIssueV5,
    .hbm_bytes_per_second = 820e9,
    .link_bytes_per_second = 45e9,
    .links = 4,
    .fitted = {.hbm_share = 0.84,
               .dma_seconds = 390e-9,
               .overlap = 2.8,
               .model_scale = 1,
               .schedule_scale = 1,
               .xla_hbm_share = 0.80,
               .xla_op_seconds = 0.9e-6},
};

constexpr Figures kFiguresV5p{
    .hertz = 1.75e9,
    .registers = 64,
    .issue = kIssueV5,
    .hbm_bytes_per_second = 2460e9,
    .link_bytes_per_second = 90e9,
    .links = 6,
    .fitted = {.hbm_share = 0.88,
               .dma_seconds = 380e-9,
               .overlap = 5.6,
               .model_scale = 1.03,
               .schedule_scale = 1.02,
               .xla_hbm_share = 0.97,
               .xla_op_seconds = 1.3e-6},
};

constexpr Figures kFiguresV6e{
    .hertz = 1.75e9,
    .registers = 64,
    .issue = kIssueV6,
    .hbm_bytes_per_second = 1640e9,
    .link_bytes_per_second = 90e9,
    .links = 4,
    .fitted = {.hbm_share = 0.82,
               .dma_seconds = 380e-9,
               .overlap = 4.0,
               .model_scale = 1.07,
               .schedule_scale = 1.05,
               .xla_hbm_share = 0.87,
               .xla_op_seconds = 1e-6},
};

constexpr Figures kFiguresV7{
    .hertz = 2.2e9,
    .registers = 64,
    .issue = kIssueV7,
    .hbm_bytes_per_second = 3700e9,
    .link_bytes_per_second = 100e9,
    .links = 6,
    .fitted = {.hbm_share = 0.80,
               .dma_seconds = 500e-9,
               .overlap = 7.9,
               .model_scale = 1.27,
               .schedule_scale = 1.21,
               .xla_hbm_share = 0.53,
               .xla_op_seconds = 0.64e-6},
};

// From JAX's docs/accuracy.md, which has one column for v2 to v5e, and none after 7x.
constexpr Accuracy kAccuracyV2{.erf = 7.5,
                               .exp = 116,
                               .exp2 = 141.5,
                               .log = 4030.5,
                               .log1p = 4034,
                               .log2 = 5159,
                               .logistic = 243,
                               .tan = 6.5,
                               .tanh = 1365.5};
constexpr Accuracy kAccuracyV5p{.erf = 8.5,
                                .exp = 109.5,
                                .exp2 = 133,
                                .log = 62,
                                .log1p = 63,
                                .log2 = 57.5,
                                .logistic = 124,
                                .tan = 7,
                                .tanh = 92};
constexpr Accuracy kAccuracyV6e{.erf = 1.5,
                                .exp = 64.5,
                                .exp2 = 90,
                                .log = 2.5,
                                .log1p = 3,
                                .log2 = 2.5,
                                .logistic = 65.5,
                                .tan = 5.5,
                                .tanh = 1.5};
constexpr Accuracy kAccuracyV7{.erf = 1.5,
                               .exp = 65,
                               .exp2 = 90,
                               .log = 2.5,
                               .log1p = 3,
                               .log2 = 2.5,
                               .logistic = 64,
                               .tan = 5.5,
                               .tanh = 1.5};

// Cores and memories are as in JAX (jax/_src/tpu_info.py), except the scoped VMEM. That is libtpu's
// default on v4 to 7x, and is carried over to the chips before and after them.
constexpr auto kChips = std::to_array<Chip>({
    {
        .name = "v2",
        .device_kind = "TPU v2",
        .generation = 2,
        .cores_per_chip = 2,
        .cores_per_device = 1,
        .sublanes = 8,
        .vmem_bytes = 16 * kMiB,
        .default_scoped_vmem_bytes = 16 * kMiB,
        .smem_bytes = 16 * kKiB,
        .hbm_bytes = 8'000 * kMB,
        .accuracy = kAccuracyV2,
        .libtpu_family = "v2",
        .pci_device_id = 0x0027,
    },
    {
        .name = "v3",
        .device_kind = "TPU v3",
        .generation = 3,
        .cores_per_chip = 2,
        .cores_per_device = 1,
        .sublanes = 8,
        .vmem_bytes = 16 * kMiB,
        .default_scoped_vmem_bytes = 16 * kMiB,
        .smem_bytes = 16 * kKiB,
        .hbm_bytes = 17'200 * kMB,
        .accuracy = kAccuracyV2,
        .libtpu_family = "v3",
        .pci_device_id = 0x0027,
    },
    {
        .name = "v4i",
        .device_kind = "TPU v4 lite",
        .generation = 4,
        .cores_per_chip = 1,
        .cores_per_device = 1,
        .sublanes = 8,
        .vmem_bytes = 16 * kMiB,
        .default_scoped_vmem_bytes = 16 * kMiB,
        .smem_bytes = kMiB,
        .hbm_bytes = 8'590 * kMB,
        .accuracy = kAccuracyV2,
        .pci_device_id = 0x0056,
    },
    {
        .name = "v4",
        .device_kind = "TPU v4",
        .generation = 4,
        .cores_per_chip = 2,
        .cores_per_device = 2,
        .sublanes = 8,
        .vmem_bytes = 16 * kMiB,
        .default_scoped_vmem_bytes = 16 * kMiB,
        .smem_bytes = kMiB,
        .hbm_bytes = 34'400 * kMB,
        .accuracy = kAccuracyV2,
        .libtpu_family = "v4",
        .pci_device_id = 0x005e,
        .figures = &kFiguresV4,
    },
    {
        .name = "v5e",
        .device_kind = "TPU v5 lite",
        .generation = 5,
        .cores_per_chip = 1,
        .cores_per_device = 1,
        .sublanes = 8,
        .vmem_bytes = 128 * kMiB,
        .default_scoped_vmem_bytes = 16 * kMiB,
        .smem_bytes = kMiB,
        .hbm_bytes = 17'200 * kMB,
        .usable_hbm_bytes = 16'128 * kMiB,
        .accuracy = kAccuracyV2,
        .cloud_name = "v5litepod",
        .libtpu_family = "v5e",
        .has_one_chip_slice = true,
        .pci_device_id = 0x0063,
        .figures = &kFiguresV5e,
    },
    {
        .name = "v5p",
        .device_kind = "TPU v5",
        .generation = 5,
        .cores_per_chip = 2,
        .cores_per_device = 2,
        .sublanes = 8,
        .vmem_bytes = 64 * kMiB,
        .default_scoped_vmem_bytes = 16 * kMiB,
        .smem_bytes = kMiB,
        .hbm_bytes = 103'000 * kMB,
        .accuracy = kAccuracyV5p,
        .sparse = {.cores = 4, .subcores = 16, .lanes = 8, .subcore_vmem_bytes = 512 * kKiB},
        .libtpu_family = "v5",
        .pci_device_id = 0x0062,
        .figures = &kFiguresV5p,
    },
    {
        .name = "v6e",
        .device_kind = "TPU v6 lite",
        .generation = 6,
        .cores_per_chip = 1,
        .cores_per_device = 1,
        .sublanes = 8,
        .vmem_bytes = 128 * kMiB,
        .default_scoped_vmem_bytes = 32 * kMiB,
        .smem_bytes = kMiB,
        .hbm_bytes = 34'400 * kMB,
        .usable_hbm_bytes = 32'000 * kMiB,
        .accuracy = kAccuracyV6e,
        .sparse = {.cores = 2, .subcores = 16, .lanes = 8, .subcore_vmem_bytes = 256 * kKiB},
        .product_name = "Trillium",
        .libtpu_family = "v6e",
        .has_one_chip_slice = true,
        .pci_device_id = 0x006f,
        .figures = &kFiguresV6e,
    },
    {
        .name = "7",
        .device_kind = "TPU7",
        .generation = 7,
        .cores_per_chip = 2,
        .cores_per_device = 1,
        .sublanes = 8,
        .vmem_bytes = 64 * kMiB,
        .default_scoped_vmem_bytes = 32 * kMiB,
        .smem_bytes = kMiB,
        .hbm_bytes = 103'000 * kMB,
        .usable_hbm_bytes = 96'973 * kMiB,
        .accuracy = kAccuracyV7,
        .sparse = {.cores = 2, .subcores = 16, .lanes = 16, .subcore_vmem_bytes = 512 * kKiB},
        .figures = &kFiguresV7,
    },
    {
        .name = "7x",
        .device_kind = "TPU7x",
        .generation = 7,
        .cores_per_chip = 2,
        .cores_per_device = 1,
        .sublanes = 8,
        .vmem_bytes = 64 * kMiB,
        .default_scoped_vmem_bytes = 32 * kMiB,
        .smem_bytes = kMiB,
        .hbm_bytes = 103'000 * kMB,
        .usable_hbm_bytes = 96'973 * kMiB,
        .accuracy = kAccuracyV7,
        .sparse = {.cores = 2, .subcores = 16, .lanes = 16, .subcore_vmem_bytes = 512 * kKiB},
        .product_name = "Ironwood",
        .libtpu_family = "tpu7x",
        .has_one_chip_slice = true,
        .pci_device_id = 0x0076,
        .figures = &kFiguresV7,
    },
    {
        .name = "8i",
        .device_kind = "TPU8i",
        .generation = 8,
        .cores_per_chip = 2,
        .cores_per_device = 1,
        .sublanes = 8,
        .vmem_bytes = 192 * kMiB,
        .default_scoped_vmem_bytes = 32 * kMiB,
        .smem_bytes = kMiB,
        .hbm_bytes = 154'500 * kMB,
        .accuracy = kAccuracyV7,
        .sparse = {.cores = 1, .subcores = 4, .lanes = 16, .subcore_vmem_bytes = 512 * kKiB},
        .pci_device_id = 0x0083,
    },
    {
        .name = "8t",
        .device_kind = "TPU8t",
        .generation = 8,
        .cores_per_chip = 1,
        .cores_per_device = 1,
        .sublanes = 16,
        .vmem_bytes = 128 * kMiB,
        .default_scoped_vmem_bytes = 32 * kMiB,
        .smem_bytes = kMiB,
        .hbm_bytes = 231'000 * kMB,
        .accuracy = kAccuracyV7,
        .sparse = {.cores = 2, .subcores = 16, .lanes = 16, .subcore_vmem_bytes = 256 * kKiB},
        .pci_device_id = 0x007c,
    },
});

bool EqualIgnoringCase(std::string_view a, std::string_view b) {
  auto lower = [](char c) { return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c; };
  return std::ranges::equal(a, b, {}, lower, lower);
}

}  // namespace

std::span<const Chip> AllChips() { return kChips; }

const Chip* FindChip(std::string_view name) {
  // JAX also knows some chips by kinds such as "TPU v5e".
  const bool has_prefix = EqualIgnoringCase(name.substr(0, 4), "TPU ");
  const std::string_view bare = has_prefix ? name.substr(4) : name;
  for (const Chip& chip : kChips) {
    if (EqualIgnoringCase(bare, chip.name) || EqualIgnoringCase(name, chip.device_kind))
      return &chip;
  }
  return nullptr;
}

}  // namespace smalti
