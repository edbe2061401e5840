#include "python/native/process/allocator.h"

#include <array>
#include <cstdlib>

#ifdef __GLIBC__
#include <malloc.h>
#endif

namespace smalti::python {

void KeepFreedMemory() {
#ifdef __GLIBC__
  // An arena's heap has 64 MiB. An older glibc takes at most half of that, and ignores more.
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_MMAP_THRESHOLD, 63 << 20);
  mallopt(M_TRIM_THRESHOLD, 64 << 20);
  mallopt(M_TOP_PAD, 64 << 20);
  mallopt(M_MXFAST, 0);  // Fast bins would hold on to the slivers too.
#endif
}

void FillThreadCache() {
#ifdef __GLIBC__
  constexpr size_t kBlocksOfEachSize = 7;
  constexpr size_t kLargestSliver = 128;
  for (size_t bytes = 16; bytes <= kLargestSliver; bytes += 16) {
    // Volatile, or the compiler would drop each pair of calls.
    std::array<void* volatile, kBlocksOfEachSize> blocks;
    for (auto& block : blocks) block = std::malloc(bytes);
    for (void* block : blocks) std::free(block);
  }
#endif
}

}  // namespace smalti::python
