// A race as data, and the words for it.
#ifndef SMALTI_INTERP_CHECKS_RACE_WORDING_H_
#define SMALTI_INTERP_CHECKS_RACE_WORDING_H_

#include <cstdint>
#include <string>

#include "interp/exec/core.h"
#include "interp/exec/observer.h"
#include "interp/finding.h"
#include "interp/memory/region.h"

namespace smalti::interp {

// A ref's elements, kept for the wording alone.
class Span {
 public:
  explicit Span(const Access& access)
      : buffer_(access.buffer->spec), first_(access.region.offset), last_(access.region.last()) {}

  void Include(const Access& access);
  // Without the trailing axes that it covers wholly: stage[0]
  std::string Describe() const;

 private:
  const BufferSpec* buffer_;
  int64_t first_;
  int64_t last_;
};

// One side of a DMA in flight.
struct Flight {
  Region region;
  bool writes;
  Moment started;
  SemaphoreRef semaphore;
  Span source;
  Span target;
  int64_t number;       // Counts the core's DMAs.
  bool merged = false;  // It stands for later DMAs of its line too.
};

struct Race {
  Access access;
  Moment at;
  Flight flight;
  Overlap overlap;
  bool with_itself;  // The access is the other side of the flight's own DMA.
};

void WordRace(Finding& finding, const Core& core, const Race& race);
// For a wait before the access that left the semaphore above zero.
void AddPartialWait(Finding& finding, const Core& core, const Race& race, Moment wait,
                    int64_t dmas);
// For the "wait" or "read" of the semaphore that the core has just done.
void AddLateWait(Finding& finding, const Core& core, const Race& race, const char* how);

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_CHECKS_RACE_WORDING_H_
