#include "interp/pod/standalone.h"

#include <future>
#include <numeric>

#include "interp/machine/program.h"
#include "interp/pod/pod.h"

namespace smalti::interp {

namespace {

RunResult RunOne(const Program& program, const StandaloneDevice& device, RunOptions options,
                 Pod* pod, const RunConfig& config) {
  std::vector<Storage> kept;
  std::vector<void*> results;
  for (const ArraySpec& result : program.signature.results) {
    const int64_t bytes = Product(Dims(result.shape)) * StoredBytes(result.type);
    results.push_back(result.shape_only ? nullptr : kept.emplace_back(bytes).data());
  }
  options.device_id = device.id;
  options.timing = device.timing;
  if (pod == nullptr) return Run(program, device.operands, results, options);
  PendingCall pending{.program = &program,
                      .operands = device.operands,
                      .results = results,
                      .options = std::move(options),
                      .config = config};
  return pod->Run(pending);
}

}  // namespace

RunResult RunStandalone(const Program& program, std::span<const StandaloneDevice> devices,
                        const RunOptions& options) {
  if (program.passes_semaphores) {
    return {
        .findings = {
            {.kernel = program.signature.name,
             .message = "Smalti cannot time a kernel on its own if it takes or returns semaphores",
             .help = "run the program under `smalti profile`"}}};
  }
  std::vector<RunResult> outcomes(devices.size());
  if (program.needs_pod()) {
    Pod pod;
    RunConfig config{.devices = std::vector<int32_t>(devices.size()),
                     .hosts = std::vector<int32_t>(devices.size())};
    std::iota(config.devices.begin(), config.devices.end(), 0);
    std::vector<std::future<RunResult>> calls(devices.size());
    for (size_t i = 0; i < devices.size(); ++i) {
      calls[i] = std::async(std::launch::async,
                            [&, i] { return RunOne(program, devices[i], options, &pod, config); });
    }
    for (size_t i = 0; i < devices.size(); ++i) outcomes[i] = calls[i].get();
  } else {
    for (size_t i = 0; i < devices.size(); ++i)
      outcomes[i] = RunOne(program, devices[i], options, nullptr, {});
  }
  RunResult all;
  for (const RunResult& outcome : outcomes) {
    all.findings.insert(all.findings.end(), outcome.findings.begin(), outcome.findings.end());
    if (all.interrupted_at.empty()) all.interrupted_at = outcome.interrupted_at;
  }
  return all;
}

}  // namespace smalti::interp
