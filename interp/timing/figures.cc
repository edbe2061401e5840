#include "interp/timing/figures.h"

#include <array>
#include <string_view>
#include <utility>

namespace smalti::interp {

namespace {

constexpr Issue kV4{.matrix_units = 4,
                    .matrix_side = 128,
                    .matrix_rows = 1,
                    .int8_speed_up = 1,
                    .float8_speed_up = 1,
                    .weight_cycles = 64,
                    .matrix_latency = 92,
                    .sums_in_place = false,
                    .has_bf16_vectors = false,
                    .vector_ops = 2,
                    .loads = 1,
                    .stores = 1,
                    .cross_lane_ops = 0.25,
                    .transcendentals = 0.5};

constexpr Issue kV5{.matrix_units = 4,
                    .matrix_side = 128,
                    .matrix_rows = 1,
                    .int8_speed_up = 2,
                    .float8_speed_up = 1,
                    .weight_cycles = 32,
                    .matrix_latency = 125,
                    .sums_in_place = false,
                    .has_bf16_vectors = false,
                    .vector_ops = 4,
                    .loads = 3,
                    .stores = 1,
                    .cross_lane_ops = 0.375,
                    .transcendentals = 1};

constexpr Issue kV6{.matrix_units = 2,
                    .matrix_side = 256,
                    .matrix_rows = 2,
                    .int8_speed_up = 2,
                    .float8_speed_up = 1,
                    .weight_cycles = 64,
                    .matrix_latency = 180,
                    .sums_in_place = false,
                    .has_bf16_vectors = true,
                    .vector_ops = 4,
                    .loads = 3,
                    .stores = 2,
                    .cross_lane_ops = 0.5,
                    .transcendentals = 1};

constexpr Issue kV7{.matrix_units = 2,
                    .matrix_side = 256,
                    .matrix_rows = 2,
                    .int8_speed_up = 1,
                    .float8_speed_up = 2,
                    .weight_cycles = 64,
                    .matrix_latency = 200,
                    .sums_in_place = true,
                    .has_bf16_vectors = true,
                    .vector_ops = 4,
                    .loads = 3,
                    .stores = 2,
                    .cross_lane_ops = 0.5,
                    .transcendentals = 1};

constexpr Figures k7x{
    2.2e9, 64, kV7, 3700e9, 100e9, 6, {0.80, 500e-9, 7.9, 1.27, 1.21, 0.53, 0.64e-6}};

// Clock, registers, issue, HBM, link, links, and the fitted constants in their order.
constexpr auto kFigures = std::to_array<std::pair<std::string_view, Figures>>({
    {"v4", {1.05e9, 32, kV4, 1230e9, 45e9, 6, {0.79, 450e-9, 3, 1, 1, 0.8, 1e-6}}},
    {"v5e", {1.5e9, 64, kV5, 820e9, 45e9, 4, {0.84, 390e-9, 2.8, 1, 1, 0.80, 0.9e-6}}},
    {"v5p", {1.75e9, 64, kV5, 2460e9, 90e9, 6, {0.88, 380e-9, 5.6, 1.03, 1.02, 0.97, 1.3e-6}}},
    {"v6e", {1.75e9, 64, kV6, 1640e9, 90e9, 4, {0.82, 380e-9, 4.0, 1.07, 1.05, 0.87, 1e-6}}},
    {"7", k7x},
    {"7x", k7x},
});

}  // namespace

const Figures* FiguresOf(const Chip& chip) {
  for (const auto& [name, figures] : kFigures) {
    if (name == chip.name) return &figures;
  }
  return nullptr;
}

}  // namespace smalti::interp
