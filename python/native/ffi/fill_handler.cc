// Fills a large array for `lax.empty`. XLA would compile a loop, and fault in each small page.
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "interp/base/dims.h"
#include "interp/memory/storage.h"
#include "interp/threads/thread_pool.h"
#include "python/native/ffi/handlers.h"
#include "python/native/process/run_settings.h"
#include "xla/ffi/api/ffi.h"

namespace smalti::python {
namespace {

namespace ffi = xla::ffi;

void Repeat(std::byte* out, int64_t bytes, const void* period, int64_t length) {
  // The copies double only up to this, so that their source stays in the first-level cache.
  constexpr int64_t kMostRead = 4096;
  std::memcpy(out, period, std::min(length, bytes));
  for (int64_t done = length, step = 0; done < bytes; done += step) {
    if (step < kMostRead) step = done;
    std::memcpy(out + done, out, std::min(step, bytes - done));
  }
}

// The result's bytes repeat those of `period`.
ffi::Error HandleFill(ffi::AnyBuffer period, ffi::Result<ffi::AnyBuffer> result, int64_t threads,
                      int64_t device_count) {
  const auto length = static_cast<int64_t>(period.size_bytes());
  if (length == 0) return ffi::Error::InvalidArgument("a Smalti fill needs something to repeat");
  auto* out = static_cast<std::byte*>(result->untyped_data());
  const auto size = static_cast<int64_t>(result->size_bytes());
  interp::AskForHugePages(out, size);
  const int64_t chunk = interp::RoundUp(interp::kHugePageBytes, length);
  const auto fill_chunk = [&](int64_t i) {
    Repeat(out + i * chunk, std::min(chunk, size - i * chunk), period.untyped_data(), length);
  };
  interp::ParallelFor(ThreadsFor(threads, device_count), interp::CeilDiv(size, chunk), fill_chunk);
  return ffi::Error::Success();
}

XLA_FFI_DEFINE_HANDLER(kFillHandler, HandleFill,
                       ffi::Ffi::Bind()
                           .Arg<ffi::AnyBuffer>()
                           .Ret<ffi::AnyBuffer>()
                           .Attr<int64_t>("threads")
                           .Attr<int64_t>("device_count"));

}  // namespace

void* FillHandler() { return reinterpret_cast<void*>(kFillHandler); }

}  // namespace smalti::python
