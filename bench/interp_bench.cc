// What the interpreter itself costs, with the default checks on, on one thread.
#include <benchmark/benchmark.h>

#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "interp/plan/plan.h"
#include "interp/runtime/run.h"

namespace smalti::interp {
namespace {

// Reports the time for each of a run's `items`.
void Measure(benchmark::State& state, const std::string& text, double items) {
  const auto planned = Plan(text, "bench.mlir");
  if (const auto* finding = std::get_if<Finding>(&planned))
    return state.SkipWithError(Render(*finding, false).c_str());
  const Program& program = *std::get<0>(planned);
  std::vector<std::vector<float>> arrays;
  const auto make = [&](const ArraySpec& spec) {
    int64_t count = 1;
    for (const int64_t size : spec.shape) count *= size;
    return arrays.emplace_back(count, 0.5F).data();
  };
  std::vector<const void*> operands;
  std::vector<void*> results;
  std::ranges::transform(SignatureOf(program).operands, std::back_inserter(operands), make);
  std::ranges::transform(SignatureOf(program).results, std::back_inserter(results), make);
  for ([[maybe_unused]] auto _ : state) {
    const RunResult run = Run(program, operands, results, {.chip = FindChip("v6e")});
    if (!run.findings.empty()) return state.SkipWithError(Render(run.findings[0], false).c_str());
  }
  state.counters["each"] = {
      items, benchmark::Counter::kIsIterationInvariantRate | benchmark::Counter::kInvert};
}

void EmptyGridStep(benchmark::State& state) {
  Measure(state, "smalti.kernel @k(%i: arbitrary 100000) {}", 1e5);
}
BENCHMARK(EmptyGridStep);

// From `%v` to `%w`, both of f32[ROWS, COLUMNS], at each of `steps` steps.
std::string BlockKernel(int steps, int rows, int columns, const std::string& ops) {
  const std::string text = absl::StrCat(R"(
smalti.kernel @k(%i: arbitrary STEPS) {
  %c0 = arith.constant 0 : i32
  %x = smalti.input : tensor<ALLxCOLUMNSxf32> -> REF at { smalti.yield %i, %c0 : i32, i32 }
  %y = smalti.output : tensor<ALLxCOLUMNSxf32> -> REF at { smalti.yield %i, %c0 : i32, i32 }
  %v = smalti.load %x[%c0, %c0] : REF -> BLOCK
)",
                                        ops, R"(
  smalti.store %w, %y[%c0, %c0] : BLOCK -> REF
})");
  return absl::StrReplaceAll(
      absl::StrReplaceAll(text, {{"REF", "!smalti.ref<ROWSxCOLUMNSxf32, vmem>"},
                                 {"BLOCK", "vector<ROWSxCOLUMNSxf32>"}}),
      {{"STEPS", absl::StrCat(steps)},
       {"ALL", absl::StrCat(steps * rows)},
       {"ROWS", absl::StrCat(rows)},
       {"COLUMNS", absl::StrCat(columns)}});
}

void GridStepWithTwoWindows(benchmark::State& state) {
  Measure(state, BlockKernel(1000, 8, 128, "%w = arith.addf %v, %v : BLOCK"), 1000);
}
BENCHMARK(GridStepWithTwoWindows);

void ElementOfAChain(benchmark::State& state) {
  Measure(state, BlockKernel(4, 256, 512, R"(
  %a = arith.mulf %v, %v : BLOCK
  %b = arith.subf %a, %v : BLOCK
  %c = math.exp %b : BLOCK
  %d = arith.cmpf olt, %c, %v : BLOCK
  %e = arith.select %d, %a, %c : vector<ROWSxCOLUMNSxi1>, BLOCK
  %w = arith.addf %e, %v : BLOCK)"),
          4 * 256 * 512);
}
BENCHMARK(ElementOfAChain);

void ElementOfARowSum(benchmark::State& state) {
  Measure(state, BlockKernel(4, 256, 512, R"(
  %zeros = arith.constant dense<0.0> : vector<ROWSxf32>
  %sums = vector.multi_reduction <add>, %v, %zeros [1] : BLOCK to vector<ROWSxf32>
  %column = vector.shape_cast %sums : vector<ROWSxf32> to vector<ROWSx1xf32>
  %w = vector.broadcast %column : vector<ROWSx1xf32> to BLOCK)"),
          4 * 256 * 512);
}
BENCHMARK(ElementOfARowSum);

void Matmul512(benchmark::State& state) {
  Measure(state, BlockKernel(4, 512, 512, R"(
  %zeros = arith.constant dense<0.0> : BLOCK
  %w = smalti.matmul %v, %v, %zeros : BLOCK, BLOCK -> BLOCK)"),
          4);
}
BENCHMARK(Matmul512);

// `count` dependent ops at each step.
std::string ScalarKernel(int steps, int count) {
  std::string text = absl::StrCat("smalti.kernel @k(%i: arbitrary ", steps, R"() {
  %c0 = arith.constant 0 : i32
  %y = smalti.output : tensor<1xi32> -> !smalti.ref<1xi32, smem>
  %s0 = arith.muli %i, %i : i32
)");
  for (int i = 1; i < count; ++i) {
    absl::StrAppend(&text, "  %s", i, i % 2 == 0 ? " = arith.addi %s" : " = arith.xori %s", i - 1,
                    ", %i : i32\n");
  }
  return absl::StrCat(text, "  smalti.store %s", count - 1,
                      ", %y[%c0] : i32 -> !smalti.ref<1xi32, smem>\n}");
}

void ScalarOp(benchmark::State& state) { Measure(state, ScalarKernel(1000, 1000), 1e6); }
BENCHMARK(ScalarOp);

void Planning35000Ops(benchmark::State& state) {
  const std::string text = ScalarKernel(1, 35000);
  for ([[maybe_unused]] auto _ : state) benchmark::DoNotOptimize(Plan(text, "bench.mlir"));
}
BENCHMARK(Planning35000Ops)->Unit(benchmark::kMillisecond);

void SmallDmaAndWait(benchmark::State& state) {
  Measure(
      state,
      absl::StrReplaceAll(R"(
smalti.kernel @k(%i: arbitrary 10000) {
  %x = smalti.input : tensor<8x128xf32> -> !smalti.ref<8x128xf32, hbm>
  %y = smalti.scratch : !smalti.ref<8x128xf32, vmem>
  %done = smalti.scratch : !smalti.ref<dma_semaphore>
  smalti.dma_start COPY
  smalti.dma_wait COPY on target
})",
                          {{"COPY",
                            "source(%x : !smalti.ref<8x128xf32, hbm>) target(%y : "
                            "!smalti.ref<8x128xf32, vmem>, %done : !smalti.ref<dma_semaphore>)"}}),
      1e4);
}
BENCHMARK(SmallDmaAndWait);

}  // namespace
}  // namespace smalti::interp
