// The core's random generator, as published for a v4, and rounding that uses random bits.
#ifndef SMALTI_INTERP_OPS_RANDOM_H_
#define SMALTI_INTERP_OPS_RANDOM_H_

#include <vector>

#include "interp/machine/program.h"

namespace smalti::interp::ops {

struct Seed {
  std::vector<Slot> seeds;
  void Run(Core& core) const;
};

struct RandomBits {
  const ValueType* type;
  Slot result;
  void Run(Core& core) const;
};

struct StochasticRound {
  Slot source;
  Slot bits;
  const ValueType* type;
  Slot result;
  void Run(Core& core) const;
};

}  // namespace smalti::interp::ops

#endif  // SMALTI_INTERP_OPS_RANDOM_H_
