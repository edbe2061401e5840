// Fills a large array for `lax.empty`. XLA would compile a loop, and fault in each small page.
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "interp/memory/storage.h"
#include "interp/memory/strided.h"
#include "python/native/ffi/handlers.h"
#include "python/native/process/run_settings.h"
#include "xla/ffi/api/ffi.h"

namespace smalti::python {
namespace {

namespace ffi = xla::ffi;

// The result's bytes repeat those of `period`. If it `is_deferred`, the kernel that takes it fills
// what it leaves unwritten.
ffi::Error HandleFill(ffi::AnyBuffer period, ffi::Result<ffi::AnyBuffer> result, int64_t threads,
                      int64_t device_count, bool is_deferred) {
  const auto length = static_cast<int64_t>(period.size_bytes());
  if (length == 0) return ffi::Error::InvalidArgument("a Smalti fill needs something to repeat");
  auto* out = static_cast<std::byte*>(result->untyped_data());
  const auto size = static_cast<int64_t>(result->size_bytes());
  interp::AskForHugePages(out, size);
  if (is_deferred) return ffi::Error::Success();
  std::memcpy(out, period.untyped_data(), std::min(length, size));
  interp::RepeatStart(out, length, size, ThreadsFor(threads, device_count));
  return ffi::Error::Success();
}

XLA_FFI_DEFINE_HANDLER(kFillHandler, HandleFill,
                       ffi::Ffi::Bind()
                           .Arg<ffi::AnyBuffer>()
                           .Ret<ffi::AnyBuffer>()
                           .Attr<int64_t>("threads")
                           .Attr<int64_t>("device_count")
                           .Attr<bool>("is_deferred"));

}  // namespace

void* FillHandler() { return reinterpret_cast<void*>(kFillHandler); }

}  // namespace smalti::python
