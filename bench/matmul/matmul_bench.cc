// Matmul on one thread, packing included. `of_peak` is the rate as a share of what the path's
// multiply instruction reaches alone. Names are path/operands/m x n x k, then the layout.
#include <benchmark/benchmark.h>

#include <algorithm>
#include <array>
#include <string>

#include "bench/matmul/operands.h"
#include "bench/matmul/peak.h"
#include "interp/matmul/matmul.h"
#include "interp/simd/float_mode.h"
#include "tests/interp/matmul/paths.h"

namespace smalti::bench {
namespace {

using interp::ElementType;
using interp::MatmulPrecision;
using interp::matmul::Kernels;

struct Mix {
  const char* name;
  ElementType lhs;
  ElementType rhs;
  MatmulPrecision precision;
  bool every_shape;
};

constexpr auto kMixes = std::to_array<Mix>({
    {"f32", ElementType::kF32, ElementType::kF32, MatmulPrecision::kF32, true},
    {"bf16", ElementType::kBf16, ElementType::kBf16, MatmulPrecision::kBf16, true},
    {"rounded", ElementType::kF32, ElementType::kF32, MatmulPrecision::kBf16, true},
    {"bf16x3", ElementType::kF32, ElementType::kF32, MatmulPrecision::kBf16x3, false},
    {"bf16_f8", ElementType::kBf16, ElementType::kF8E4M3Fn, MatmulPrecision::kBf16, false},
    {"i8", ElementType::kI8, ElementType::kI8, MatmulPrecision::kBf16, true},
});

struct Shape {
  int64_t m;
  int64_t n;
  int64_t k;
  bool lhs_transposed = false;
  bool rhs_transposed = false;
  // If not zero, the operands are successive windows of square arrays with this side.
  int64_t array_side = 0;
};

constexpr auto kShapes = std::to_array<Shape>({
    {.m = 512, .n = 512, .k = 512},
    {.m = 128, .n = 128, .k = 128},
    {.m = 2048, .n = 2048, .k = 2048},
    {.m = 512, .n = 512, .k = 128, .rhs_transposed = true},
    {.m = 512, .n = 128, .k = 512},
    {.m = 512, .n = 128, .k = 512, .lhs_transposed = true},
    {.m = 1, .n = 256, .k = 128, .rhs_transposed = true},
    {.m = 4, .n = 256, .k = 128, .rhs_transposed = true},
    {.m = 8, .n = 256, .k = 128, .rhs_transposed = true},
    {.m = 1, .n = 128, .k = 256},
    {.m = 4, .n = 128, .k = 256},
    {.m = 8, .n = 128, .k = 256},
    {.m = 512, .n = 512, .k = 512, .array_side = 4096},
    {.m = 128, .n = 128, .k = 128, .array_side = 1024},
    {.m = 4, .n = 512, .k = 512, .array_side = 4096},
});

std::string NameOf(const Shape& s) {
  return std::to_string(s.m) + "x" + std::to_string(s.n) + "x" + std::to_string(s.k) +
         (s.lhs_transposed ? "/lhs_transposed" : "") + (s.rhs_transposed ? "/rhs_transposed" : "") +
         (s.array_side != 0 ? "/windows_of_" + std::to_string(s.array_side) : "");
}

class Windows {
 public:
  Windows(ElementType type, int64_t rows, int64_t columns, bool transposed, int64_t array_side)
      : type_(type),
        transposed_(transposed),
        height_(transposed ? columns : rows),
        width_(transposed ? rows : columns),
        array_height_(std::max(height_, array_side)),
        array_width_(std::max(width_, array_side)),
        elements_(RandomElements(type, array_height_ * array_width_)) {}

  interp::MatrixView Next() {
    x_ += width_;
    if (x_ == array_width_) {
      x_ = 0;
      y_ = y_ + height_ == array_height_ ? 0 : y_ + height_;
    }
    return {.data = &elements_[(y_ * array_width_ + x_) * StoredBytes(type_)],
            .type = type_,
            .row_stride = transposed_ ? 1 : array_width_,
            .column_stride = transposed_ ? array_width_ : 1};
  }

 private:
  ElementType type_;
  bool transposed_;
  int64_t height_;
  int64_t width_;
  int64_t array_height_;
  int64_t array_width_;
  hwy::AlignedFreeUniquePtr<std::byte[]> elements_;
  int64_t x_ = 0;
  int64_t y_ = 0;
};

void Run(benchmark::State& state, const Kernels* path, Mix mix, Shape s) {
  Windows lhs(mix.lhs, s.m, s.k, s.lhs_transposed, s.array_side);
  Windows rhs(mix.rhs, s.k, s.n, s.rhs_transposed, s.array_side);
  const auto out = hwy::AllocateAligned<interp::Lane>(s.m * s.n);
  const interp::FloatMode mode(/*flush_subnormals=*/true);  // As under `tpu` numerics.
  const auto multiply = [&] {
    MatmulWith(*path,
               {s.m, s.n, s.k, lhs.Next(), rhs.Next(), out.get(), s.n, false, mix.precision});
  };
  multiply();
  const bool rounds = IsFloat(mix.lhs) && mix.precision != MatmulPrecision::kF32;
  const ElementType type = rounds ? ElementType::kBf16 : mix.lhs;
  double peak = MeasurePeak(path->name, type);
  const double start = ThreadSeconds();
  for ([[maybe_unused]] auto iteration : state) multiply();
  const double rate = 2.0 * s.m * s.n * s.k * state.iterations() / (ThreadSeconds() - start);
  peak = std::max(peak, MeasurePeak(path->name, type));
  state.counters["GFLOP/s"] = rate / 1e9;
  if (peak > 0) state.counters["of_peak"] = rate / peak;
}

[[maybe_unused]] const bool kRegistered = [] {
  for (const Kernels* path : interp::matmul::AllPaths()) {
    // The portable fallback would take minutes.
    if (path == interp::matmul::AllPaths().back() && path != &interp::matmul::BestKernels()) break;
    for (const Mix& mix : kMixes) {
      for (const Shape& shape : kShapes) {
        const std::string name = std::string(path->name) + "/" + mix.name + "/" + NameOf(shape);
        benchmark::RegisterBenchmark(name.c_str(), Run, path, mix, shape)
            ->Unit(benchmark::kMicrosecond);
        if (!mix.every_shape) break;
      }
    }
  }
  return true;
}();

}  // namespace
}  // namespace smalti::bench
