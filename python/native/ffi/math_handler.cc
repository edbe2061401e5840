// Runs a plain JAX transcendental for XLA, with a kernel's own last bits.
#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "interp/base/dims.h"
#include "interp/simd/float_mode.h"
#include "interp/simd/kernels.h"
#include "interp/simd/rough.h"
#include "interp/simd/scalar.h"
#include "interp/threads/thread_pool.h"
#include "python/native/ffi/handlers.h"
#include "python/native/process/run_settings.h"
#include "xla/ffi/api/ffi.h"

namespace smalti::python {
namespace {

namespace ffi = xla::ffi;
using enum interp::LaneOp;
using Function = std::pair<std::string_view, interp::LaneOp>;

constexpr auto kFunctions = std::to_array<Function>({{"atan2", kAtan2},
                                                     {"cos", kCos},
                                                     {"erf", kErf},
                                                     {"exp", kExp},
                                                     {"exp2", kExp2},
                                                     {"log", kLog},
                                                     {"log1p", kLog1p},
                                                     {"log2", kLog2},
                                                     {"logistic", kLogistic},
                                                     {"pow", kPow},
                                                     {"rsqrt", kRsqrt},
                                                     {"sin", kSin},
                                                     {"tan", kTan},
                                                     {"tanh", kTanh}});

// `rough_as` names the chip whose errors to have, or is empty.
ffi::Error HandleMath(ffi::RemainingArgs operands, ffi::ResultBuffer<ffi::F32> result,
                      std::string_view name, std::string_view rough_as, int64_t threads,
                      int64_t device_count) {
  const auto* function = std::ranges::find(kFunctions, name, &Function::first);
  absl::InlinedVector<const interp::Lane*, 2> inputs;
  for (size_t i = 0; i < operands.size(); ++i) {
    const auto operand = operands.get<ffi::Buffer<ffi::F32>>(i);
    if (operand && operand->element_count() == result->element_count())
      inputs.push_back(static_cast<const interp::Lane*>(operand->untyped_data()));
  }
  if (function == kFunctions.end() || std::ssize(inputs) != ArityOf(function->second)) {
    return ffi::Error::InvalidArgument("a Smalti function needs a known name, and one shape");
  }
  constexpr int64_t kChunk = int64_t{1} << 17;
  const auto count = static_cast<int64_t>(result->element_count());

  auto* out = static_cast<interp::Lane*>(result->untyped_data());
  const interp::FloatMode mode(/*flush_subnormals=*/true);
  const Chip* chip = rough_as.empty() ? nullptr : FindChip(rough_as);
  interp::ParallelFor(ThreadsFor(threads, device_count), interp::CeilDiv(count, kChunk),
                      [&](int64_t chunk) {
                        const int64_t at = chunk * kChunk;
                        const int64_t size = std::min(kChunk, count - at);
                        KernelFor(function->second)(out + at, inputs[0] + at, inputs.back() + at,
                                                    inputs[0] + at, size);
                        if (chip != nullptr)
                          Roughen(function->second, chip->accuracy, out + at, size);
                      });
  return ffi::Error::Success();
}

XLA_FFI_DEFINE_HANDLER(kMathHandler, HandleMath,
                       ffi::Ffi::Bind()
                           .RemainingArgs()
                           .Ret<ffi::Buffer<ffi::F32>>()
                           .Attr<std::string_view>("function")
                           .Attr<std::string_view>("rough_as")
                           .Attr<int64_t>("threads")
                           .Attr<int64_t>("device_count"));

}  // namespace

void* MathHandler() { return reinterpret_cast<void*>(kMathHandler); }

}  // namespace smalti::python
