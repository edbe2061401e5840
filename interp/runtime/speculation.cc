#include "interp/runtime/speculation.h"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <new>
#include <vector>

#include "interp/threads/thread_pool.h"

namespace smalti::interp {

namespace {

// Below this many elements of work, waking a thread costs more than it saves.
constexpr double kLeastWork = 1 << 19;
// More parts than threads, because steps differ in cost.
constexpr int64_t kPartsPerThread = 16;

std::atomic<int64_t> parts_run_split = 0;

// The number of steps that the leading parallel axes leave to each of their points; or 1 if the
// kernel declares too little to go by.
int64_t StepsPerParallelPoint(const Program& program, const GridPartition& partition) {
  int64_t points = 1;
  for (int axis = 0; axis < partition.shape.size(); ++axis) {
    if (!program.grid[axis].parallel && partition.shape[axis] != 1) break;
    points *= partition.shape[axis];
  }
  return points > 1 ? partition.steps / points : 1;
}

struct Part {
  const GridPartition* partition;
  int64_t begin;
  int64_t end;
};

// A part begins where a core's partition does, or where every output moves.
void AddParts(Call& call, const GridPartition& partition, std::vector<Part>& parts) {
  std::atomic<bool> failed = false;
  DeviceState device_state(call, {}, /*known_defined=*/true);
  Core probe(device_state, &failed);
  const auto all_move = [&](int64_t step) {
    return std::ranges::equal(probe.OutputIndicesAt(partition, step - 1),
                              probe.OutputIndicesAt(partition, step), std::not_equal_to<>());
  };
  const int64_t unit = StepsPerParallelPoint(call.program(), partition);
  const int64_t least_units =
      std::max<int64_t>(call.steps() / unit / (call.options().threads * kPartsPerThread), 1);
  constexpr int kMostProbes = 1 << 14;  // An output may never move, in a grid of millions.
  parts.push_back({.partition = &partition, .begin = 0, .end = partition.steps});
  int64_t step = least_units * unit;
  for (int probes = 0; step < partition.steps && probes < kMostProbes; ++probes) {
    const bool cut = all_move(step);
    if (cut) {
      parts.back().end = step;
      parts.push_back({.partition = &partition, .begin = step, .end = partition.steps});
    }
    step += cut ? least_units * unit : unit;
  }
}

// False if an operand that the kernel may read is undefined.
bool AddClaimedArrays(DeviceState& device, WriteClaims& claims) {
  const Call& call = device.call();
  for (int i = 0; i < std::ssize(call.program().arrays); ++i) {
    const ArrayPlan& plan = call.program().arrays[i];
    if (plan.is_result_without_window()) {
      claims.Add(device.array(i),
                 plan.operand ? !call.IsUnfilled(plan) : call.options().compat.zeroed);
    } else if (plan.operand && !device.array(i).shadow.AllDefined()) {
      return false;
    }
  }
  return true;
}

// They start as defined, so that any undefined data that reaches them shows.
std::vector<const Buffer*> ResetClaimedArrays(DeviceState& state) {
  std::vector<const Buffer*> arrays;
  for (int i = 0; i < std::ssize(state.call().program().arrays); ++i) {
    Buffer& array = state.array(i);
    if (!state.claims->Covers(*array.spec)) continue;
    array.shadow.Reset(array.size, 0);
    arrays.push_back(&array);
  }
  return arrays;
}

bool HasHadUndefinedData(const Buffer* array) {
  return !array->shadow.AllDefined() || array->last_undefined_write.happened();
}

}  // namespace

Speculation TryRunSpeculatively(DeviceState& device, absl::FunctionRef<void(Core&)> add_checks) {
  Call& call = device.call();
  const Program& program = call.program();
  const double work = static_cast<double>(call.steps()) * program.work_per_step;
  if (call.options().threads == 1 || call.steps() < 2 || work < kLeastWork ||
      program.steps_in_order || program.speculation_failed) {
    return {};
  }
  WriteClaims claims;
  if (!AddClaimedArrays(device, claims)) return {};
  std::vector<Part> parts;
  for (const GridPartition& partition : call.partitions()) AddParts(call, partition, parts);
  const int count = static_cast<int>(parts.size());
  // A TensorCore that moves its own blocks has long steps, whose matmuls can use every thread.
  const bool has_long_steps = !claims.empty() && !program.is_sparse();
  if (count < (has_long_steps ? call.options().threads : 2)) return {};

  std::atomic<bool> abandon = false;
  std::atomic<int> next_part = 0;
  std::mutex mutex;
  Speculation outcome;
  outcome.accepted.resize(call.partitions().size());
  const auto run_parts = [&] {
    DeviceState device_state(call, {}, /*known_defined=*/true);
    device_state.claims = &claims;
    const std::vector<const Buffer*> claimed = ResetClaimedArrays(device_state);
    Core core(device_state, &abandon);
    add_checks(core);
    for (int part = next_part++; part < count && !abandon; part = next_part++) {
      core.Start(*parts[part].partition, parts[part].begin, parts[part].end);
      const Core::State state = core.Resume();
      if (core.runs_whole_subcore())
        outcome.accepted[parts[part].partition - call.partitions().data()] =
            core.log().TakeEntries();
      if (state == Core::State::kDone && std::ranges::none_of(claimed, HasHadUndefinedData))
        continue;
      abandon = true;
      // Ctrl-C says nothing about the kernel.
      if (state != Core::State::kInterrupted) program.speculation_failed = true;
    }
    const std::scoped_lock lock(mutex);
    AddBlockCounts(outcome.block_counts, core.block_counts);
    std::optional<ProgramPoint>& earliest = outcome.interrupted_at;
    if (core.state() == Core::State::kInterrupted &&
        (!earliest || core.now().step < earliest->step))
      earliest = core.now();
  };
  try {
    RunTogether(std::min(call.options().threads, count), run_parts);
  } catch (const std::bad_alloc&) {
    abandon = true;  // One thread needs less.
  }
  if (abandon) {
    claims.Undo();
    call.Restart();
    const bool is_interrupted = call.options().interrupt != nullptr && *call.options().interrupt;
    return is_interrupted ? std::move(outcome) : Speculation();
  }
  claims.Commit();
  parts_run_split += count;
  outcome.has_finished = true;
  return outcome;
}

int64_t PartsRunSplit() { return parts_run_split; }

}  // namespace smalti::interp
