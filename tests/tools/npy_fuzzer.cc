// libFuzzer's entry for the .npy reader. The first byte picks the array that is wanted.
#include <cstdint>
#include <cstdlib>

#include "tools/npy.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace smalti::interp;
  if (size == 0) return 0;
  const std::vector<std::vector<int64_t>> shapes = {{}, {0}, {3}, {2, 3}, {2, 1, 2}};
  const ArraySpec spec{.name = "x",
                       .type = static_cast<ElementType>(1 + data[0] % (kElementTraits.size() - 1)),
                       .shape = shapes[data[0] / 16 % shapes.size()]};
  const auto array = ReadNpy({reinterpret_cast<const char*>(data) + 1, size - 1}, spec);
  if (!array.ok()) return 0;
  const std::string file = WriteNpy(spec, array->data());
  const auto again = ReadNpy(file, spec);
  if (!again.ok() || WriteNpy(spec, again->data()) != file) std::abort();
  return 0;
}
