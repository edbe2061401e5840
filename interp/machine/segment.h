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
  kRandom,
  kCount,
};
using ByResource = std::array<double, static_cast<size_t>(Resource::kCount)>;

// What the matrix units would take, in cycles or in seconds, for the same products.
struct MatrixAlternatives {
  double at_peak = 0;           // Were every tile full.
  double in_longer_blocks = 0;  // Were each block twice as long along the axes that the grid cuts.
  double in_narrower_type = 0;  // In one pass of bf16 for f32, and in 8 bits for bf16.

  void Add(const MatrixAlternatives& other, double scale = 1);
};

struct Work {
  ByResource cycles{};
  double latency = 0;  // Cycles in which a result is on its way, and that other work may fill.
  double path = 0;     // What it adds to the longest chain of dependent ops in its stretch.
  double idle = 0;     // Cycles that nothing can fill.
  double flops = 0;    // Of matmuls.
  MatrixAlternatives matrix{};

  double& operator[](Resource resource) { return cycles[static_cast<size_t>(resource)]; }
  void Add(const Work& other);
  Resource busiest() const;
  // `overlap` is as in Fitted.
  double IssueCycles(double overlap) const;
  bool IsBoundByPath(double overlap) const { return path > IssueCycles(overlap) + latency; }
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
