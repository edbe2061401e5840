// The arrays that a kernel takes and returns.
#ifndef SMALTI_INTERP_BASE_SIGNATURE_H_
#define SMALTI_INTERP_BASE_SIGNATURE_H_

#include <cstdint>
#include <string>
#include <vector>

#include "interp/base/element_type.h"

namespace smalti::interp {

struct ArraySpec {
  std::string name;
  ElementType type;
  std::vector<int64_t> shape;
  bool shape_only = false;  // A dry run does without it, and takes a null pointer.
};

// A kernel as its caller sees it. The operands are the grid's dynamic bounds (i32 scalars), then
// the prefetched scalars, then the inputs.
struct Signature {
  std::string name;
  std::vector<ArraySpec> operands;
  std::vector<ArraySpec> results;
};

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_BASE_SIGNATURE_H_
