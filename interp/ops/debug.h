// Assertions, printing and watched values.
#ifndef SMALTI_INTERP_OPS_DEBUG_H_
#define SMALTI_INTERP_OPS_DEBUG_H_

#include <string>
#include <vector>

#include "interp/machine/observer.h"
#include "interp/machine/program.h"

namespace smalti::interp::ops {

struct Assert {
  Slot condition;
  std::string message;
  void Run(Core& core) const;
};

struct Print {
  struct Field {
    std::string before;
    Slot value;
    ElementType type;
    bool is_unsigned;
  };

  std::vector<Field> fields;
  std::string after;
  void Run(Core& core) const;
};

struct PrintRef {
  std::string label;
  Slot ref;
  bool is_unsigned;
  void Run(Core& core) const;
};

struct NoteIndependentLoop {
  LoopEvent event;
  void Run(Core& core) const;
};

// With no slots, the core is in no pipeline.
struct SetPipelinePoint {
  std::vector<Slot> point;

  void Run(Core& core) const;
};

// Notes an index whose alignment the TPU compiler could not prove.
struct WatchIndex {
  Slot index;
  std::shared_ptr<IndexValues> values;

  void Run(Core& core) const;
};

}  // namespace smalti::interp::ops

#endif  // SMALTI_INTERP_OPS_DEBUG_H_
