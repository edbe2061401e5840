// What the timing model knows of a chip. docs/timing.md gives the sources.
#ifndef SMALTI_TARGET_FIGURES_H_
#define SMALTI_TARGET_FIGURES_H_

namespace smalti {

// How many vector instructions the compiler makes of an op that the core has none for.
struct Expansions {
  double reciprocal;
  double divide;
  double rsqrt;
  double sqrt;
  double logistic;
  double sine;
  double int_multiply;
  double int_divide;
};

// What one core can issue. An op works on one vector register.
struct Issue {
  int matrix_units;
  int matrix_side;
  double matrix_rows;    // Of bf16, in each cycle and unit.
  double int8_speed_up;  // 1 where a unit has no mode for the type.
  double float8_speed_up;
  double weight_cycles;   // To fill a unit with a right operand.
  double matrix_latency;  // From the last row to its result.
  bool sums_in_place;     // Whether a unit adds up its own partial products.
  bool has_bf16_vectors;
  double vector_ops;  // These five are for each cycle.
  double loads;
  double stores;
  double cross_lane_ops;
  double transcendentals;
  double reduction_latency;  // Across lanes.
  double rotation_latency;   // And of any other move across them.
  double transcendental_latency;
  Expansions expansions;
};

// Constants that bench/fit_timing.py fits to measured times.
struct Fitted {
  double hbm_share;       // Of the device's bandwidth, that one core's DMAs reach.
  double dma_seconds;     // From a DMA's start to its first byte.
  double overlap;         // The p of the p-norm that combines the units' cycles.
  double model_scale;     // Real cycles for each one that the model counts,
  double schedule_scale;  // and for each one of libtpu's schedule.
  double xla_hbm_share;   // As `hbm_share`, for XLA's own ops on all the cores.
  double xla_op_seconds;  // To start one of those.
};

// Constants for all chips, each set from published times of one family of kernels on one chip.
// bench/score_families.py says which, and scores each family without its own.
struct Calibrated {
  double step_latencies = 1;  // For which HBM idles, in as many steps as a window has copies.
  double random_cycles = 8;   // For each register.
  double later_hop_seconds = 0.3e-6;
  double sparse_launch_seconds = 17.5e-6;
  double sort_cycles = 2.75;     // For each register of each operand, in each stage of XLA's sort.
  double narrow_row_cycles = 3;  // For XLA to gather 128 elements that share their words.
};

struct Figures {
  double hertz;
  int registers;
  Issue issue;
  double hbm_bytes_per_second;   // Of a device.
  double link_bytes_per_second;  // Of one link, one way.
  int dma_granule_bytes;         // A DMA moves whole ones.
  Fitted fitted;
  Calibrated calibrated{};

  // Of one core, for bf16.
  double flops_per_second() const {
    return 2 * hertz * issue.matrix_units * issue.matrix_rows * issue.matrix_side *
           issue.matrix_side;
  }
};

// The most of a device's HBM bandwidth that all its cores reach together.
inline constexpr double kMostHbmShare = 0.92;
// A v4's, which serve for all chips.
inline constexpr double kWriteLatencyShare = 0.86;  // Of a fetch's.
inline constexpr double kFirstHopSeconds = 0.6e-6;
inline constexpr double kLaunchSeconds = 1e-6;

}  // namespace smalti

#endif  // SMALTI_TARGET_FIGURES_H_
