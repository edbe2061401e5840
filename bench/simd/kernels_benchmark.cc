// The SIMD kernels on the best instruction set of this CPU. Items are elements.
#include <bit>
#include <cstddef>
#include <cstdint>
#include <random>
#include <span>

#include "benchmark/benchmark.h"
#include "hwy/aligned_allocator.h"
#include "interp/simd/kernels.h"

namespace smalti::interp {
namespace {

using enum LaneOp;
using enum ElementType;

// About as long as the interpreter's strips, and so within the first-level cache.
constexpr int64_t kStrip = 1024;

class RandomFloats {
 public:
  explicit RandomFloats(int64_t count) : lanes_(hwy::AllocateAligned<Lane>(count)) {
    std::minstd_rand random(1);
    std::uniform_real_distribution<float> values(0.1F, 8);
    for (Lane& lane : std::span(lanes(), count)) lane = std::bit_cast<Lane>(values(random));
  }
  Lane* lanes() const { return lanes_.get(); }
  std::byte* bytes() const { return reinterpret_cast<std::byte*>(lanes()); }

 private:
  hwy::AlignedFreeUniquePtr<Lane[]> lanes_;
};

template <class Function>
void Measure(benchmark::State& state, int64_t elements, Function function) {
  while (state.KeepRunning()) function();
  state.SetItemsProcessed(state.iterations() * elements);
  state.SetLabel(InstructionSetName());
}

void Elementwise(benchmark::State& state, LaneOp op) {
  const RandomFloats out(kStrip), a(kStrip), b(kStrip), c(kStrip);
  const LaneKernel kernel = KernelFor(op);
  Measure(state, kStrip, [&] { kernel(out.lanes(), a.lanes(), b.lanes(), c.lanes(), kStrip); });
}
BENCHMARK_CAPTURE(Elementwise, AddF, kAddF);
BENCHMARK_CAPTURE(Elementwise, MulF, kMulF);
BENCHMARK_CAPTURE(Elementwise, DivF, kDivF);
BENCHMARK_CAPTURE(Elementwise, MaximumF, kMaximumF);
BENCHMARK_CAPTURE(Elementwise, LtF, kLtF);
BENCHMARK_CAPTURE(Elementwise, Select, kSelect);
BENCHMARK_CAPTURE(Elementwise, Rsqrt, kRsqrt);
BENCHMARK_CAPTURE(Elementwise, Exp, kExp);
BENCHMARK_CAPTURE(Elementwise, Exp2, kExp2);
BENCHMARK_CAPTURE(Elementwise, Log, kLog);
BENCHMARK_CAPTURE(Elementwise, Tanh, kTanh);
BENCHMARK_CAPTURE(Elementwise, Logistic, kLogistic);
BENCHMARK_CAPTURE(Elementwise, Erf, kErf);
BENCHMARK_CAPTURE(Elementwise, Sin, kSin);
BENCHMARK_CAPTURE(Elementwise, Pow, kPow);
BENCHMARK_CAPTURE(Elementwise, Shl, kShl);
BENCHMARK_CAPTURE(Elementwise, DivS, kDivS);
BENCHMARK_CAPTURE(Elementwise, MulHighU, kMulHighU);
BENCHMARK_CAPTURE(Elementwise, FloatToS, kFloatToS);
BENCHMARK_CAPTURE(Elementwise, SToFloat, kSToFloat);
BENCHMARK_CAPTURE(Elementwise, RoundToBf16, kRoundToBf16);

void Widen(benchmark::State& state, ElementType type) {
  const RandomFloats out(kStrip), in(kStrip);
  const WidenKernel kernel = WidenKernelFor(type);
  Measure(state, kStrip, [&] { kernel(out.lanes(), in.bytes(), kStrip); });
}
BENCHMARK_CAPTURE(Widen, I1, kI1);
BENCHMARK_CAPTURE(Widen, I4, kI4);
BENCHMARK_CAPTURE(Widen, I8, kI8);
BENCHMARK_CAPTURE(Widen, I16, kI16);
BENCHMARK_CAPTURE(Widen, F8E4M3Fn, kF8E4M3Fn);
BENCHMARK_CAPTURE(Widen, F16, kF16);
BENCHMARK_CAPTURE(Widen, Bf16, kBf16);

void Narrow(benchmark::State& state, ElementType type) {
  const RandomFloats out(kStrip), in(kStrip);
  const NarrowKernel kernel = NarrowKernelFor(type);
  Measure(state, kStrip, [&] { kernel(out.bytes(), in.lanes(), kStrip); });
}
BENCHMARK_CAPTURE(Narrow, I1, kI1);
BENCHMARK_CAPTURE(Narrow, I4, kI4);
BENCHMARK_CAPTURE(Narrow, I8, kI8);
BENCHMARK_CAPTURE(Narrow, I16, kI16);
BENCHMARK_CAPTURE(Narrow, F8E4M3Fn, kF8E4M3Fn);
BENCHMARK_CAPTURE(Narrow, F16, kF16);
BENCHMARK_CAPTURE(Narrow, Bf16, kBf16);

void Reduce(benchmark::State& state, LaneOp op) {
  const int64_t columns = state.range(0);
  const int64_t rows = 8 * kStrip / columns;
  const RandomFloats out(rows), in(rows * columns);
  Measure(state, rows * columns,
          [&] { ReduceRows(op, out.lanes(), in.lanes(), columns, rows, columns); });
}
BENCHMARK_CAPTURE(Reduce, AddF, kAddF)->Arg(8)->Arg(128)->Arg(512)->Arg(2048);
BENCHMARK_CAPTURE(Reduce, MaximumF, kMaximumF)->Arg(8)->Arg(128)->Arg(512)->Arg(2048);

void TransposeSquare(benchmark::State& state) {
  const int bytes = state.range(0);
  const int64_t side = state.range(1);
  const RandomFloats out(side * side), in(side * side);
  Measure(state, side * side,
          [&] { Transpose(bytes, out.bytes(), side, in.bytes(), side, side, side); });
}
BENCHMARK(TransposeSquare)
    ->ArgNames({"bytes", "side"})
    ->ArgsProduct({{1, 2, 4}, {128, 256, 512, 1024}});

void FindAbsentPattern(benchmark::State& state) {
  const int bytes = state.range(0);
  const RandomFloats in(8 * kStrip);
  FillLanes(in.lanes(), 0, 8 * kStrip);
  Measure(state, 8 * kStrip,
          [&] { benchmark::DoNotOptimize(FindPattern(bytes, in.bytes(), 8 * kStrip, 1)); });
}
BENCHMARK(FindAbsentPattern)->ArgName("bytes")->Arg(2)->Arg(4);

}  // namespace
}  // namespace smalti::interp
