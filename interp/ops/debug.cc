#include "interp/ops/debug.h"

#include <array>
#include <bit>
#include <charconv>
#include <cstdio>

#include "absl/strings/str_cat.h"
#include "interp/machine/core.h"
#include "interp/memory/strided.h"
#include "interp/simd/scalar.h"

namespace smalti::interp::ops {

namespace {

std::string Text(Core& core, ScalarValue value, ElementType type, bool is_unsigned) {
  if (value.taint != 0 && !core.origins().Of(value.taint).is_non_finite()) return "undefined";
  if (!IsFloat(type)) {
    return is_unsigned || type == ElementType::kI1 ? absl::StrCat(NarrowScalar(type, value.bits))
                                                   : absl::StrCat(value.AsInt());
  }
  std::array<char, 32> digits;  // The fewest that read back as the same f32.
  char* const first = digits.data();
  const std::string text(
      first, std::to_chars(first, first + digits.size(), std::bit_cast<float>(value.bits)).ptr);
  return text.find_first_of(".en") == std::string::npos ? text + ".0" : text;
}

// As NumPy does, a large array shows only the edges of its axes.
void AppendNested(std::string& text, const ValueType& type, int axis, int64_t offset,
                  absl::FunctionRef<std::string(int64_t)> element) {
  constexpr int64_t kMostInFull = 1000;
  constexpr int64_t kEdge = 3;
  const int rank = type.shape.size();
  if (axis == rank) return absl::StrAppend(&text, element(offset));
  const int64_t size = type.shape[axis];
  const std::string separator = axis + 1 == rank ? ", " : ",\n" + std::string(axis + 1, ' ');
  text += '[';
  for (int64_t i = 0; i < size; ++i) {
    if (i > 0) text += separator;
    if (type.count > kMostInFull && i == kEdge && size > 2 * kEdge) {
      absl::StrAppend(&text, "...", separator);
      i = size - kEdge;
    }
    AppendNested(text, type, axis + 1, offset + i * type.dense[axis], element);
  }
  text += ']';
}

void Emit(Core& core, const std::string& line) {
  if (core.ignores_waits()) return;
  if (core.options().print) return core.options().print(line);
  std::fwrite(line.data(), 1, line.size(), stdout);
  std::fputc('\n', stdout);
  std::fflush(stdout);
}

}  // namespace

void Assert::Run(Core& core) const {
  const ScalarValue holds = core.scalar(condition);
  core.RequireDefined(holds.taint, Decision::kAssertion);
  if (holds.taint == 0 && holds.bits == 0) core.Raise(fault::FailedAssertion{message});
}

void NoteIndependentLoop::Run(Core& core) const {
  core.Notify(&Observer::OnIndependentLoop, event);
}

void SetPipelinePoint::Run(Core& core) const {
  Dims coordinates;
  for (const Slot slot : point) coordinates.push_back(core.scalar(slot).AsInt());
  core.set_pipeline_point(PipelinePoint(coordinates));
}

void WatchIndex::Run(Core& core) const {
  if (core.scalar(index).taint == 0 && !core.ignores_waits())
    values->Add(core.scalar(index).AsInt());
}

void Print::Run(Core& core) const {
  std::string line;
  for (const Field& field : fields) {
    absl::StrAppend(&line, field.before,
                    Text(core, core.scalar(field.value), field.type, field.is_unsigned));
  }
  Emit(core, line + after);
}

void PrintRef::Run(Core& core) const {
  const Place place = core.ref(ref).LocateAll().place;
  core.Announce(place, AccessKind::kLoad, false);
  const ValueType type(place.type, place.region.shape);
  VectorValue vec;
  vec.Allocate(type, true);
  Read(place, vec);

  std::string text = label;
  AppendNested(text, type, 0, 0, [&](int64_t i) {
    const Lane bits = WidenScalar(type.element, ReadWord(type.bytes(), vec.data, i));
    return Text(core, {.bits = bits, .taint = vec.taints[i]}, type.element, is_unsigned);
  });
  Emit(core, text);
}

}  // namespace smalti::interp::ops
