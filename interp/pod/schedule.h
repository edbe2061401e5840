// Chooses what the devices of a computation do next. Every host comes to the same choice, from the
// frames alone, so neither threads nor hosts nor the order of arrival have a say in it.
//
// Seed 0 keeps the devices in step: all run in each round, and all leave a kernel together. Any
// other seed runs only its most preferred device that can run, and lets that go on to its next
// call.
#ifndef SMALTI_INTERP_POD_SCHEDULE_H_
#define SMALTI_INTERP_POD_SCHEDULE_H_

#include <cstdint>
#include <span>
#include <vector>

#include "interp/pod/frame.h"

namespace smalti::interp {

struct Move {
  enum class Kind : uint8_t {
    kRest,   // No device is in a kernel.
    kAwait,  // For the devices that are away.
    kEnter,  // The barrier at the entry opens.
    kRun,
    kPoll,
    kRunAhead,  // One device closes, before the others.
    kClose,
    kRelease,
    kForceMail,
    kStall,
    kDeadlock,
    kTimeout,
    kAbort,
  };

  Kind kind = Kind::kRest;
  std::vector<int32_t> devices{};
};

struct Situation {
  std::span<const Standing> standings;  // By device.
  std::span<const int32_t> mailed;      // In this round.
  int64_t stalled_rounds = 0;
  double stalled_seconds = 0;
  double idle_seconds = 0;
};

Move ChooseMove(const Terms& terms, const Situation& situation);

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_POD_SCHEDULE_H_
