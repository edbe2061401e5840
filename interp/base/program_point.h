// Where and when something happened.
#ifndef SMALTI_INTERP_BASE_PROGRAM_POINT_H_
#define SMALTI_INTERP_BASE_PROGRAM_POINT_H_

#include <cstdint>

#include "interp/base/dims.h"

namespace smalti::interp {

// Indexes the program's source positions. The first is the kernel's call site.
using SiteId = uint32_t;
inline constexpr SiteId kCallSite = 0;

// A point of the grid of a pipeline within a kernel, in one word.
class PipelinePoint {
 public:
  PipelinePoint() = default;
  // Stays empty if the coordinates do not fit.
  explicit PipelinePoint(const Dims& point) {
    if (point.empty() || point.size() > kRankMask) return;
    const int width = WidthFor(point.size());
    for (const int64_t coordinate : point) {
      if (coordinate >> width != 0) return;
    }
    for (const int64_t coordinate : point) bits = bits << width | coordinate;
    bits = bits << kRankBits | point.size();
  }

  bool empty() const { return bits == 0; }
  Dims coordinates() const {
    Dims point = Dims::Filled(static_cast<int>(bits & kRankMask), 0);
    uint64_t rest = bits >> kRankBits;
    for (int axis = point.size() - 1; axis >= 0; --axis, rest >>= WidthFor(point.size()))
      point[axis] = static_cast<int64_t>(rest & ((uint64_t{1} << WidthFor(point.size())) - 1));
    return point;
  }
  bool operator==(const PipelinePoint&) const = default;

  uint64_t bits = 0;

 private:
  static constexpr int kRankBits = 3;
  static constexpr int kRankMask = (1 << kRankBits) - 1;

  static int WidthFor(int rank) { return (64 - kRankBits) / rank; }
};

struct ProgramPoint {
  SiteId site = kCallSite;
  int16_t device = -1;  // As the user numbers them. Negative if the kernel reaches no other.
  int16_t core = -1;    // A CoreName's number. Negative if the kernel runs on one.
  int64_t step = -1;    // Counts grid points in row-major order.
  PipelinePoint inner{};

  bool happened() const { return step >= 0; }
  bool IsSameStep(const ProgramPoint& other) const {
    return step == other.step && inner == other.inner;
  }
};

// The `count`th call of a kernel on a device, within one run of a computation.
struct CallId {
  uint64_t kernel = 0;
  int64_t count = 0;

  bool operator==(const CallId&) const = default;
};

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_BASE_PROGRAM_POINT_H_
