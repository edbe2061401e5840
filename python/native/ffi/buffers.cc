#include "python/native/ffi/buffers.h"

#include <cstdint>
#include <span>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace smalti::python {
namespace {

using interp::ElementType;
using Shape = std::span<const int64_t>;

bool SameButForUnitAxes(Shape a, Shape b) {
  while (true) {
    while (!a.empty() && a.front() == 1) a = a.subspan(1);
    while (!b.empty() && b.front() == 1) b = b.subspan(1);
    if (a.empty() || b.empty()) return a.empty() && b.empty();
    if (a.front() != b.front()) return false;
    a = a.subspan(1);
    b = b.subspan(1);
  }
}

std::string Describe(std::optional<ElementType> type, Shape shape) {
  return absl::StrCat(type ? NameOf(*type) : "a type that no kernel takes, shaped ", "[",
                      absl::StrJoin(shape, ", "), "]");
}

}  // namespace

std::optional<ElementType> ElementTypeOf(const xla::ffi::AnyBuffer& buffer) {
  using enum xla::ffi::DataType;
  switch (buffer.element_type()) {
    case PRED:
      return ElementType::kI1;
    case S2:
    case U2:
      return ElementType::kI2;
    case S4:
    case U4:
      return ElementType::kI4;
    case S8:
    case U8:
      return ElementType::kI8;
    case S16:
    case U16:
      return ElementType::kI16;
    case S32:
    case U32:
      return ElementType::kI32;
    case F4E2M1FN:
      return ElementType::kF4E2M1Fn;
    case F8E4M3FN:
      return ElementType::kF8E4M3Fn;
    case F8E4M3B11FNUZ:
      return ElementType::kF8E4M3B11Fnuz;
    case F8E5M2:
      return ElementType::kF8E5M2;
    case F8E8M0FNU:
      return ElementType::kF8E8M0Fnu;
    case F16:
      return ElementType::kF16;
    case BF16:
      return ElementType::kBf16;
    case F32:
      return ElementType::kF32;
    default:
      return std::nullopt;
  }
}

absl::Status CheckBuffer(const xla::ffi::AnyBuffer& buffer, const interp::ArraySpec& spec) {
  const std::optional<ElementType> type = ElementTypeOf(buffer);
  const Shape shape(buffer.dimensions().begin(), buffer.dimensions().size());
  if (type == spec.type && SameButForUnitAxes(shape, spec.shape)) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("`", spec.name, "` must be ",
                                                 Describe(spec.type, spec.shape), ", but is ",
                                                 Describe(type, shape)));
}

}  // namespace smalti::python
