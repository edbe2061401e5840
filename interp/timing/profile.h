// What the timing model is asked, and what it predicts, for one call on one device.
#ifndef SMALTI_INTERP_TIMING_PROFILE_H_
#define SMALTI_INTERP_TIMING_PROFILE_H_

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "interp/machine/segment.h"
#include "interp/timing/torus.h"
#include "target/figures.h"

namespace smalti::interp {

struct LineSeconds {
  double busy = 0;
  double stalled = 0;
};

// Bytes between HBM and one ref.
struct Traffic {
  int64_t fetched = 0;
  int64_t fetched_again = 0;
  int64_t never_read = 0;
  int64_t written = 0;
};

struct Span {
  enum class Kind : uint8_t { kCompute, kStall, kFetch, kWrite, kSend };

  Kind kind;
  int32_t core;  // Its index among those that run the kernel.
  SiteId site;
  int64_t step;
  double begin;
  double end;
  std::string ref;  // What is moved, or waited for.
};

struct Profile {
  double seconds = 0;  // Without the launch.
  double launch_seconds = 0;
  // The other times are means over the cores; counts are totals.
  int32_t cores = 0;
  int64_t steps = 0;
  double step_seconds = 0;     // The pipeline's own bookkeeping.
  ByResource busy_seconds{};   // How long each resource works.
  ByResource bound_seconds{};  // How long the segments take in which it is the busiest.
  double path_seconds = 0;     // How long the others take, which wait for their own results.
  double latency_seconds =
      0;  // The part of all segments' time that does not grow with their vectors.
  MatrixAlternatives matrix_seconds;
  double dma_stall_seconds = 0;
  double peer_stall_seconds = 0;
  double hbm_seconds = 0;
  double link_seconds = 0;
  double flops = 0;
  int64_t hbm_bytes = 0;
  int64_t link_bytes = 0;
  int64_t vmem_bytes = 0;
  int64_t most_hops = 0;
  std::vector<int64_t> grid;
  std::vector<int64_t> window_bytes;  // That each of the program's windows has moved.
  std::map<SiteId, LineSeconds> lines;
  std::map<std::string, Traffic> traffic;  // A dry run counts less of it.
  std::vector<Span> spans;
  bool has_all_spans = true;
};

// Of a timeline that is kept.
inline constexpr size_t kMostSpans = 20'000;

struct Timing {
  Figures figures;
  // Empty, or libtpu's cycles: for the call, for each grid step, and then for the segments in
  // order. Those that it leaves out at the end have none.
  std::vector<int64_t> compiled_cycles{};
  size_t most_spans = 0;
  Torus torus{};
  Profile profile{};
};

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_TIMING_PROFILE_H_
