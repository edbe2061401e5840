#include "python/native/binding/standalone.h"

#include <algorithm>
#include <atomic>
#include <stdexcept>

#include "interp/base/dims.h"
#include "interp/pod/standalone.h"
#include "python/native/process/activity.h"

namespace nb = nanobind;

namespace smalti::python {
namespace {

std::vector<const void*> PointersTo(const interp::Signature& signature,
                                    const std::vector<nb::bytes>& given) {
  std::vector<const void*> operands;
  auto next = given.begin();
  for (const interp::ArraySpec& spec : signature.operands) {
    const int64_t bits = Product(interp::Dims(spec.shape)) * BitsOf(spec.type);
    if (!spec.shape_only &&
        (next == given.end() || static_cast<int64_t>(next->size()) != (bits + 7) / 8))
      throw nb::value_error(("the wrong number of bytes for `" + spec.name + "`").c_str());
    operands.push_back(spec.shape_only ? nullptr : (next++)->data());
  }
  return operands;
}

}  // namespace

std::optional<interp::Finding> RunAlone(const interp::Program& program,
                                        const OperandsByDevice& devices, interp::RunOptions options,
                                        std::span<interp::Timing> timings) {
  std::vector<interp::StandaloneDevice> bound;
  for (const auto& [id, operands] : devices) {
    bound.push_back({id, PointersTo(SignatureOf(program), operands),
                     timings.empty() ? nullptr : &timings[bound.size()]});
  }
  interp::RunResult result;
  {
    const nb::gil_scoped_release released;
    static std::atomic<int64_t> runs = 0;  // Negative, unlike XLA's.
    const RunningKernel running(--runs);
    options.interrupt = &running.stop_flag();
    result = interp::RunStandalone(program, bound, options);
  }
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
  if (!result.interrupted_at.empty())
    throw std::runtime_error("interrupted in " + result.interrupted_at);
  const auto error =
      std::ranges::find(result.findings, interp::Severity::kError, &interp::Finding::severity);
  return error != result.findings.end() ? std::optional(*error) : std::nullopt;
}

}  // namespace smalti::python
