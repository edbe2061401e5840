// Where and when something happened.
#ifndef SMALTI_INTERP_BASE_PROGRAM_POINT_H_
#define SMALTI_INTERP_BASE_PROGRAM_POINT_H_

#include <cstdint>

namespace smalti::interp {

// Indexes the program's source positions. The first is the kernel's call site.
using SiteId = uint32_t;
inline constexpr SiteId kCallSite = 0;

struct ProgramPoint {
  SiteId site = kCallSite;
  int16_t device = -1;  // As the user numbers them. Negative if the kernel reaches no other.
  int16_t core = -1;    // A CoreName's number. Negative if the kernel runs on one.
  int64_t step = -1;    // Counts grid points in row-major order.

  bool happened() const { return step >= 0; }
};

// The `count`th call of a kernel on a device, within one run of a computation.
struct CallId {
  uint64_t kernel = 0;
  int64_t count = 0;

  bool operator==(const CallId&) const = default;
};

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_BASE_PROGRAM_POINT_H_
