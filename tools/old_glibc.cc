// LLVM names temporary files with arc4random, and that is all that would need glibc 2.36. With our
// own, the wheel also serves Ubuntu 22.04.
#include <unistd.h>

#include <cstdint>

extern "C" uint32_t arc4random() noexcept {
  uint32_t bits = 0;
  return getentropy(&bits, sizeof bits) == 0 ? bits : static_cast<uint32_t>(getpid());
}
