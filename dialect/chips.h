// The TPU chips that Smalti emulates. This header needs no MLIR.
#ifndef SMALTI_DIALECT_CHIPS_H_
#define SMALTI_DIALECT_CHIPS_H_

#include <cstdint>
#include <span>
#include <string_view>

namespace smalti {

// Of one device.
struct SparseCores {
  int cores = 0;
  int subcores = 0;  // The vector subcores of each.
  int lanes = 0;
  int64_t subcoreVmemBytes = 0;  // The shared VMEM is made of these too.
};

// Memory sizes are for one TensorCore, except HBM, which is for one device.
struct Chip {
  std::string_view name;        // Such as "v5e".
  std::string_view deviceKind;  // As JAX reports it, such as "TPU v5 lite".
  int generation;
  int coresPerChip;
  int coresPerDevice;  // 2 on Megacore chips.
  int sublanes;
  int64_t vmemBytes;
  int64_t defaultScopedVmemBytes;
  int64_t smemBytes;
  int64_t hbmBytes;
  SparseCores sparse{};
};

std::span<const Chip> allChips();

// Takes a chip's name or device kind, in any letter case. Null if there is no such chip.
const Chip* findChip(std::string_view name);

}  // namespace smalti

#endif  // SMALTI_DIALECT_CHIPS_H_
