// The TPU chips that Smalti emulates. chips.cc has the table, which Python reads too.
#ifndef SMALTI_TARGET_CHIPS_H_
#define SMALTI_TARGET_CHIPS_H_

#include <cstdint>
#include <span>
#include <string_view>

#include "target/figures.h"

namespace smalti {

// Of one device.
struct SparseCores {
  int cores = 0;
  int subcores = 0;  // The vector subcores of each.
  int lanes = 0;
  int64_t subcore_vmem_bytes = 0;  // The shared VMEM is made of these too.
};

// The worst errors of f32 functions, in ULP. The other functions' are at most 3.5.
struct Accuracy {
  float erf = 0;
  float exp = 0;
  float exp2 = 0;
  float log = 0;
  float log1p = 0;
  float log2 = 0;
  float logistic = 0;
  float tan = 0;
  float tanh = 0;
};

struct Chip {
  std::string_view name;         // Such as "v5e".
  std::string_view device_kind;  // As JAX reports it, such as "TPU v5 lite".
  int generation;
  int cores_per_chip;
  int cores_per_device;  // 2 on Megacore chips.
  int sublanes;

  // Of one TensorCore.
  int64_t vmem_bytes;
  int64_t default_scoped_vmem_bytes;
  int64_t smem_bytes;

  int64_t hbm_bytes;  // Of one device.

  // The rest may be left out.
  int64_t usable_hbm_bytes = hbm_bytes;  // What XLA's errors say that a program may use.
  Accuracy accuracy = {};                // For `rough` numerics.
  SparseCores sparse = {};
  std::string_view product_name = {};   // Such as "Trillium". --tpu takes it too.
  std::string_view cloud_name = {};     // In the names of Cloud's slices, if that is not `name`.
  std::string_view libtpu_family = {};  // In libtpu's topologies. `smalti compile` needs it.
  bool has_one_chip_slice = false;      // Otherwise the smallest topology is a whole host.
  uint16_t pci_device_id = 0;           // By which `smalti doctor` finds the hardware.
  const Figures* figures = nullptr;     // The timing model needs them.
};

std::span<const Chip> AllChips();

// Takes a chip's name or device kind, in any letter case. Null if there is no such chip.
const Chip* FindChip(std::string_view name);

}  // namespace smalti

#endif  // SMALTI_TARGET_CHIPS_H_
