// Runs a plain JAX dot for XLA, with the sums of a kernel's matmul.
#include <algorithm>
#include <bitset>
#include <cstdint>
#include <new>
#include <optional>
#include <span>
#include <string_view>

#include "interp/runtime/dot.h"
#include "python/native/ffi/buffers.h"
#include "python/native/ffi/handlers.h"
#include "python/native/process/run_settings.h"
#include "xla/ffi/api/ffi.h"

namespace smalti::python {
namespace {

namespace ffi = xla::ffi;
using Axes = ffi::Span<const int64_t>;
using interp::DotOperand;
using interp::MatmulPrecision;

std::optional<MatmulPrecision> PrecisionNamed(std::string_view name) {
  if (name == "bf16") return MatmulPrecision::kBf16;
  if (name == "bf16x3") return MatmulPrecision::kBf16x3;
  if (name == "f32") return MatmulPrecision::kF32;
  return std::nullopt;
}

// Null unless the buffer is of a type that Dot takes, and the axes are distinct axes of it.
std::optional<DotOperand> OperandOf(const ffi::AnyBuffer& buffer, Axes batch, Axes contracting) {
  const auto type = ElementTypeOf(buffer);
  if (!type || !IsFloat(*type) || BitsOf(*type) < 8) return std::nullopt;
  const Axes shape = buffer.dimensions();
  std::bitset<interp::kMaxDotRank> taken;
  for (const Axes axes : {batch, contracting}) {
    for (const int64_t axis : axes) {
      if (axis < 0 || axis >= static_cast<int64_t>(shape.size()) || taken[axis])
        return std::nullopt;
      taken[axis] = true;
    }
  }
  return DotOperand{.data = buffer.untyped_data(),
                    .type = *type,
                    .shape = {shape.begin(), shape.end()},
                    .batch_dims = {batch.begin(), batch.end()},
                    .contracting_dims = {contracting.begin(), contracting.end()}};
}

size_t SizeAlong(const DotOperand& operand, std::span<const int64_t> axes) {
  size_t size = 1;
  for (const int64_t axis : axes) size *= operand.shape[axis];
  return size;
}

// The number of elements along the axes that are neither batched nor contracted.
size_t FreeSize(const DotOperand& operand) {
  size_t size = 1;
  for (int64_t axis = 0; axis < std::ssize(operand.shape); ++axis) {
    const bool is_free = std::ranges::count(operand.batch_dims, axis) == 0 &&
                         std::ranges::count(operand.contracting_dims, axis) == 0;
    size *= is_free ? operand.shape[axis] : 1;
  }
  return size;
}

bool Fit(const DotOperand& lhs, const DotOperand& rhs, size_t result_size) {
  const auto same_size = [&](int64_t a, int64_t b) { return lhs.shape[a] == rhs.shape[b]; };
  return FreeSize(lhs) * FreeSize(rhs) * SizeAlong(lhs, lhs.batch_dims) == result_size &&
         std::ranges::equal(lhs.batch_dims, rhs.batch_dims, same_size) &&
         std::ranges::equal(lhs.contracting_dims, rhs.contracting_dims, same_size);
}

ffi::Error HandleDot(ffi::AnyBuffer lhs_buffer, ffi::AnyBuffer rhs_buffer,
                     ffi::ResultBuffer<ffi::F32> result, Axes lhs_batch, Axes lhs_contracting,
                     Axes rhs_batch, Axes rhs_contracting, std::string_view precision_name,
                     int64_t threads, int64_t device_count) {
  if (lhs_buffer.dimensions().size() > interp::kMaxDotRank ||
      rhs_buffer.dimensions().size() > interp::kMaxDotRank) {
    return ffi::Error::InvalidArgument("an operand of a Smalti dot has too many axes");
  }
  const auto lhs = OperandOf(lhs_buffer, lhs_batch, lhs_contracting);
  const auto rhs = OperandOf(rhs_buffer, rhs_batch, rhs_contracting);
  if (!lhs || !rhs || !Fit(*lhs, *rhs, result->element_count())) {
    return ffi::Error::InvalidArgument("the types, shapes and axes of a Smalti dot do not agree");
  }
  const auto precision = PrecisionNamed(precision_name);
  if (!precision) return ffi::Error::InvalidArgument("a Smalti dot needs a known precision");
  try {
    Dot(*lhs, *rhs, *precision, ThreadsFor(threads, device_count), result->typed_data());
  } catch (const std::bad_alloc&) {
    return {ffi::ErrorCode::kResourceExhausted, "a dot needs more memory than this machine gives"};
  }
  return ffi::Error::Success();
}

XLA_FFI_DEFINE_HANDLER(kDotHandler, HandleDot,
                       ffi::Ffi::Bind()
                           .Arg<ffi::AnyBuffer>()
                           .Arg<ffi::AnyBuffer>()
                           .Ret<ffi::Buffer<ffi::F32>>()
                           .Attr<Axes>("lhs_batch")
                           .Attr<Axes>("lhs_contracting")
                           .Attr<Axes>("rhs_batch")
                           .Attr<Axes>("rhs_contracting")
                           .Attr<std::string_view>("precision")
                           .Attr<int64_t>("threads")
                           .Attr<int64_t>("device_count"));

}  // namespace

void* DotHandler() { return reinterpret_cast<void*>(kDotHandler); }

}  // namespace smalti::python
