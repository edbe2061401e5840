#include "interp/memory/packing.h"

#include <algorithm>

namespace smalti::interp {

void Unpack(int bits, std::byte* out, const std::byte* packed, int64_t count) {
  const auto mask = static_cast<std::byte>((1 << bits) - 1);
  const int64_t pairs = bits == 4 ? count / 2 : 0;
  for (int64_t i = 0; i < pairs; ++i) {  // A loop that the compiler vectorises.
    const std::byte pair = packed[i];
    out[2 * i] = pair & mask;
    out[2 * i + 1] = pair >> 4;
  }
  for (int64_t i = 2 * pairs; i < count; ++i)
    out[i] = packed[i * bits >> 3] >> (i * bits & 7) & mask;
}

void Pack(int bits, std::byte* packed, const std::byte* in, int64_t count) {
  const auto mask = static_cast<std::byte>((1 << bits) - 1);
  std::fill_n(packed, (count * bits + 7) / 8, std::byte{0});
  for (int64_t i = 0; i < count; ++i) packed[i * bits >> 3] |= (in[i] & mask) << (i * bits & 7);
}

}  // namespace smalti::interp
