#include "interp/exec/split.h"

#include <algorithm>
#include <atomic>
#include <vector>

#include "interp/exec/parallel.h"

namespace smalti::interp {

namespace {

// Below this many elements of work, waking a thread costs more than it saves.
constexpr double kLeastWork = 1 << 19;
// More parts than threads, because steps differ in cost.
constexpr int64_t kPartsPerThread = 16;

// The number of steps that the leading parallel axes leave to each of their points; or 1 if the
// kernel declares too little to go by.
int64_t StepsPerParallelPoint(const Call& call) {
  int64_t points = 1;
  for (int axis = 0; axis < call.grid().size(); ++axis) {
    if (!call.program().grid[axis].parallel && call.grid()[axis] != 1) break;
    points *= call.grid()[axis];
  }
  return points > 1 ? call.steps() / points : 1;
}

// The first step of each part, then the number of steps. A part begins where every output moves.
std::vector<int64_t> FindParts(Call& call) {
  std::atomic<bool> failed = false;
  Core probe(call, &failed);
  const auto all_move = [&](int64_t step) {
    return std::ranges::equal(probe.OutputIndicesAt(step - 1), probe.OutputIndicesAt(step),
                              std::not_equal_to<>());
  };
  const int64_t unit = StepsPerParallelPoint(call);
  const int64_t least_units =
      std::max<int64_t>(call.steps() / unit / (call.options().threads * kPartsPerThread), 1);
  constexpr int kMostProbes = 1 << 14;  // An output may never move, in a grid of millions.
  std::vector<int64_t> starts = {0};
  int64_t step = least_units * unit;
  for (int probes = 0; step < call.steps() && probes < kMostProbes; ++probes) {
    const bool cut = all_move(step);
    if (cut) starts.push_back(step);
    step += cut ? least_units * unit : unit;
  }
  starts.push_back(call.steps());
  return starts;
}

}  // namespace

bool TryRunSplit(Call& call, absl::FunctionRef<void(Core&)> add_checks) {
  const Program& program = call.program();
  const double work = static_cast<double>(call.steps()) * program.work_per_step;
  if (call.options().threads == 1 || call.steps() < 2 || work < kLeastWork ||
      program.steps_in_order || program.splitting_failed) {
    return false;
  }
  const std::vector<int64_t> starts = FindParts(call);
  const int parts = static_cast<int>(starts.size()) - 1;
  if (parts < 2) return false;

  std::atomic<bool> abandon = false;
  std::atomic<int> next_part = 0;
  RunTogether(std::min(call.options().threads, parts), [&] {
    Core core(call, &abandon);
    add_checks(core);
    for (int part = next_part++; part < parts && !abandon; part = next_part++) {
      core.Start(starts[part], starts[part + 1]);
      if (core.Resume() != Core::State::kDone) abandon = true;
    }
  });
  if (!abandon) return true;
  program.splitting_failed = true;
  call.Restart();
  return false;
}

}  // namespace smalti::interp
