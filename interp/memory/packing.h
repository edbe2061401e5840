// XLA's layout for types narrower than a byte: packed in element order, from the low bits up.
#ifndef SMALTI_INTERP_MEMORY_PACKING_H_
#define SMALTI_INTERP_MEMORY_PACKING_H_

#include <cstddef>
#include <cstdint>

#include "interp/base/element_type.h"

namespace smalti::interp {

// A boolean has a whole byte.
constexpr bool IsPacked(ElementType type) { return BitsOf(type) == 2 || BitsOf(type) == 4; }

// Between that layout and stored form.
void Unpack(int bits, std::byte* out, const std::byte* packed, int64_t count);
void Pack(int bits, std::byte* packed, const std::byte* in, int64_t count);

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_MEMORY_PACKING_H_
