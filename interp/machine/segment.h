// A kernel's body, cut at each branch, DMA and wait, and the work that each piece gives a core.
#ifndef SMALTI_INTERP_MACHINE_SEGMENT_H_
#define SMALTI_INTERP_MACHINE_SEGMENT_H_

#include <array>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "interp/base/program_point.h"

namespace smalti::interp {

// The parts of a core that work side by side.
enum class Resource : uint8_t {
  kMatrix,
  kVector,
  kLoad,
  kStore,
  kCrossLane,
  kTranscendental,
  kScalar,
  kCount,
};
using ByResource = std::array<double, static_cast<size_t>(Resource::kCount)>;

struct Work {
  ByResource cycles{};
  double latency = 0;  // Cycles in which a result is on its way, and that other work may fill.
  double idle = 0;     // Cycles that nothing can fill.
  double flops = 0;    // Of matmuls.

  double& operator[](Resource resource) { return cycles[static_cast<size_t>(resource)]; }
  void Add(const Work& other);
  Resource busiest() const;
  // `overlap` is as in Fitted.
  double TotalCycles(double overlap) const;
};

struct Segment {
  Work work;
  // Segments with no branch between them are scheduled as one. This numbers such stretches.
  int stretch = 0;
  int64_t copies = 1;  // How often the compiler repeats it, in unrolling the loops around it.
  std::vector<std::pair<SiteId, double>> lines;  // Each one's share of its time, the largest first.
};

// The cycles of each segment, when those of a stretch overlap.
std::vector<double> CyclesOf(std::span<const Segment> segments, double overlap);

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_MACHINE_SEGMENT_H_
