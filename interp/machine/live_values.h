// The vectors that a kernel holds at one time, which a TPU spills from its registers to VMEM.
#ifndef SMALTI_INTERP_MACHINE_LIVE_VALUES_H_
#define SMALTI_INTERP_MACHINE_LIVE_VALUES_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "interp/base/program_point.h"

namespace smalti::interp {

struct LiveValue {
  enum class Reason : uint8_t { kUsedLater, kCarried, kLeftOperand };

  std::string type;  // f32[8, 128]
  int64_t bytes;
  Reason reason;
  SiteId made_at;
  SiteId needed_at;
};

struct LiveValues {
  int64_t spilled_bytes = 0;       // An estimate: the most at one time, less the registers.
  std::vector<LiveValue> largest;  // Of those, in falling order.
  // The largest value that is certain to be held whole.
  std::optional<LiveValue> unavoidable;
};

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_MACHINE_LIVE_VALUES_H_
