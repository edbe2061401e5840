// The types of an array's elements, and the two forms that an element takes.
//
// Stored form: the type's bit pattern, zero-extended to 1, 2 or 4 bytes.
// Lane form: 32 bits. Floats are widened to f32 and integers are sign-extended, so a true mask is
// all ones. All arithmetic happens in lane form, as it does on a TPU.
#ifndef SMALTI_INTERP_BASE_ELEMENT_TYPE_H_
#define SMALTI_INTERP_BASE_ELEMENT_TYPE_H_

#include <array>
#include <cstddef>
#include <cstdint>

namespace smalti::interp {

using Lane = uint32_t;

enum class ElementType : uint8_t {
  kI1,
  kI2,
  kI4,
  kI8,
  kI16,
  kI32,
  kF4E2M1Fn,
  kF8E4M3Fn,
  kF8E4M3B11Fnuz,
  kF8E5M2,
  kF8E8M0Fnu,
  kF16,
  kBf16,
  kF32,
};

struct ElementTraits {
  const char* name;  // As MLIR spells it.
  int bits;
};

inline constexpr auto kElementTraits = std::to_array<ElementTraits>({
    {.name = "i1", .bits = 1},
    {.name = "i2", .bits = 2},
    {.name = "i4", .bits = 4},
    {.name = "i8", .bits = 8},
    {.name = "i16", .bits = 16},
    {.name = "i32", .bits = 32},
    {.name = "f4E2M1FN", .bits = 4},
    {.name = "f8E4M3FN", .bits = 8},
    {.name = "f8E4M3B11FNUZ", .bits = 8},
    {.name = "f8E5M2", .bits = 8},
    {.name = "f8E8M0FNU", .bits = 8},
    {.name = "f16", .bits = 16},
    {.name = "bf16", .bits = 16},
    {.name = "f32", .bits = 32},
});

constexpr const char* NameOf(ElementType type) {
  return kElementTraits[static_cast<size_t>(type)].name;
}
constexpr int BitsOf(ElementType type) { return kElementTraits[static_cast<size_t>(type)].bits; }
constexpr int StoredBytes(ElementType type) { return (BitsOf(type) + 7) / 8; }
constexpr bool IsFloat(ElementType type) { return type > ElementType::kI32; }

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_BASE_ELEMENT_TYPE_H_
