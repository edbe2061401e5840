#include "interp/memory/ref.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "interp/memory/strided.h"

namespace smalti::interp {

// Leads from the elements of a view back to those of the view that was reshaped to make it.
struct Reshaping {
  // A bitcast may cut an element into as many parts as this.
  static constexpr int64_t kUnit = 32;

  // Position p of the view's axis begins `(p * scale + bias) / kUnit` along `shape[axis]`.
  struct Axis {
    int axis;
    int64_t scale;
    int64_t bias;

    void Cover(int64_t first, int64_t last, Dims& low, Dims& high) const {
      low[axis] = (first * scale + bias) / kUnit;
      high[axis] = ((last + 1) * scale + bias - 1) / kUnit;
    }
  };

  Ref before;
  Dims shape;              // As the reshape made it.
  std::vector<Axis> axes;  // One for each that the view has now.
  // Where in `shape` the view lies, along the axes that it has dropped since.
  Dims low;
  Dims high;
};

namespace {

int64_t StepsToCover(int64_t length, int64_t step) {
  return length <= 0 ? 0 : CeilDiv(length, step);
}

int64_t FloorDiv(int64_t a, int64_t b) { return a / b - (a % b < 0 ? 1 : 0); }

// A stray view's offset is never used, but computing it must not overflow.
int64_t WrappingStep(int64_t offset, int64_t count, int64_t stride) {
  return static_cast<int64_t>(static_cast<uint64_t>(offset) +
                              static_cast<uint64_t>(count) * static_cast<uint64_t>(stride));
}

std::optional<Overrun> OverrunOf(const RefAxis& axis, int64_t first, int64_t last) {
  if (axis.start + first >= 0 && axis.start + last < axis.limit) return std::nullopt;
  return Overrun{.axis = axis.buffer_axis,
                 .begin = axis.start + first,
                 .end = axis.start + last + 1,
                 .limit = axis.limit};
}

bool IsInPadding(const RefAxis& axis, const Overrun& overrun) {
  return overrun.begin >= 0 && overrun.end <= axis.limit + axis.padding;
}

enum class Padding : uint8_t { kOutside, kInside };

std::optional<Overrun> OverrunOfBox(const Ref& ref, const Dims& first, Dims last, Padding padding);

// For a box of the reshaping's shape.
std::optional<Overrun> OverrunBefore(const Reshaping& reshaping, const Dims& low, const Dims& high,
                                     Padding padding) {
  const Dims old_shape = reshaping.before.shape();
  const Dims strides = DenseStrides(reshaping.shape);
  // The old view's smallest box around all that lies between the two corners.
  Dims first = IndexAt(OffsetOf(low, strides), old_shape);
  Dims last = IndexAt(OffsetOf(high, strides), old_shape);
  bool wraps = false;
  for (int axis = 0; axis < old_shape.size(); ++axis) {
    if (wraps) {
      first[axis] = 0;
      last[axis] = old_shape[axis] - 1;
    }
    wraps = wraps || first[axis] != last[axis];
  }
  const std::optional<Overrun> overrun = OverrunOfBox(reshaping.before, first, last, padding);
  if (!overrun || low == high) return overrun;
  // That box may hold more than this one, so halve until it is exact.
  int axis = 0;
  while (low[axis] == high[axis]) ++axis;
  Dims end_of_first = high;
  Dims start_of_second = low;
  end_of_first[axis] = (low[axis] + high[axis]) / 2;
  start_of_second[axis] = end_of_first[axis] + 1;
  if (auto found = OverrunBefore(reshaping, low, end_of_first, padding)) return found;
  return OverrunBefore(reshaping, start_of_second, high, padding);
}

// How some element from index `first` to `last` leaves the buffer, if any does.
std::optional<Overrun> OverrunOfBox(const Ref& ref, const Dims& first, Dims last, Padding padding) {
  bool only_padding = false;
  for (int i = 0; i < ref.rank; ++i) {
    const RefAxis& axis = ref.axes[i];
    const std::optional<Overrun> overrun = OverrunOf(axis, first[i], last[i]);
    if (!overrun) continue;
    if (padding == Padding::kOutside || !IsInPadding(axis, *overrun)) return overrun;
    last[i] = axis.limit - 1 - axis.start;
    only_padding = only_padding || last[i] < first[i];
  }
  if (!ref.reshaping || only_padding) return std::nullopt;
  Dims low = ref.reshaping->low;
  Dims high = ref.reshaping->high;
  for (int i = 0; i < ref.rank; ++i) {
    const int64_t start = ref.axes[i].start;
    ref.reshaping->axes[i].Cover(start + first[i], start + last[i], low, high);
  }
  return OverrunBefore(*ref.reshaping, low, high, padding);
}

// A view without axes says in `dropped` alone whether it is inside, as semaphores need.
void SettleIfScalar(Ref& ref) {
  if (ref.rank == 0 && ref.reshaping && !ref.dropped)
    ref.dropped = OverrunOfBox(ref, {}, {}, Padding::kOutside);
  if (ref.rank == 0 || ref.dropped) ref.reshaping.reset();
}

// The axis of `ref` that begins, in row-major order, where a span of that many elements does.
int AxisSpanning(const Ref& ref, int64_t elements) {
  int64_t spanned = 1;
  for (int axis = ref.rank - 1; axis >= 0; --axis) {
    spanned *= ref.axes[axis].size;
    if (spanned == elements) return axis;
  }
  return -1;
}

// Keeps out of reach of `ref`, which is `before` reshaped, whatever was outside the buffer.
void KeepBounds(Ref& ref, const Ref& before) {
  const Dims old_units = DenseStrides(before.shape());
  const Dims shape = ref.shape();
  const Dims units = DenseStrides(shape);
  bool exact = !before.reshaping;
  std::vector<std::pair<int, int>> unchanged;
  for (int i = 0; i < before.rank; ++i) {
    const RefAxis& old = before.axes[i];
    const std::optional<Overrun> overrun = OverrunOf(old, 0, old.size - 1);
    if (!overrun) continue;
    const int64_t begin = std::max<int64_t>(-old.start, 0);
    const int64_t end = std::min(old.size, old.limit - old.start);
    if (begin >= end) {
      ref.dropped = overrun;
      return;
    }
    const int axis = AxisSpanning(ref, old.size * old_units[i]);
    if (axis < 0 || old.padding != 0 || begin * old_units[i] % units[axis] != 0 ||
        end * old_units[i] % units[axis] != 0) {
      exact = false;
      continue;
    }
    ref.axes[axis].start = -begin * old_units[i] / units[axis];
    ref.axes[axis].limit = (end - begin) * old_units[i] / units[axis];
    if (shape[axis] == old.size && units[axis] == old_units[i]) unchanged.emplace_back(axis, i);
  }
  if (exact) {
    for (const auto& [axis, old] : unchanged) ref.axes[axis] = before.axes[old];
    return;
  }
  const Dims zeros = Dims::Filled(ref.rank, 0);
  Reshaping reshaping{.before = before, .shape = shape, .axes = {}, .low = zeros, .high = zeros};
  for (int axis = 0; axis < ref.rank; ++axis) {
    reshaping.axes.push_back({axis, Reshaping::kUnit, -ref.axes[axis].start * Reshaping::kUnit});
  }
  ref.reshaping = std::make_shared<const Reshaping>(std::move(reshaping));
  SettleIfScalar(ref);
}

std::shared_ptr<const Reshaping> SqueezedReshaping(const Ref& ref, uint32_t dropped_axes) {
  Reshaping squeezed = *ref.reshaping;
  for (int axis = ref.rank - 1; axis >= 0; --axis) {
    if ((dropped_axes >> axis & 1) == 0) continue;
    const int64_t position = ref.axes[axis].start;
    squeezed.axes[axis].Cover(position, position, squeezed.low, squeezed.high);
    squeezed.axes.erase(squeezed.axes.begin() + axis);
  }
  return std::make_shared<const Reshaping>(std::move(squeezed));
}

// Cuts down a target that lies within the ref's own axes to what lay within those before them.
void ClipToReshaping(const Ref& ref, const Dims& index, const Dims& steps, Target& target) {
  Region& region = target.place.region;
  const auto index_at = [&](Dims at) {
    for (int i = 0; i < ref.rank; ++i) {
      at[i] = index[i] + (target.skipped[i] + at[i]) * (steps.empty() ? 1 : steps[i]);
    }
    return at;
  };
  Dims at = Dims::Filled(ref.rank, 0);
  const Dims corner = IndexAt(Product(region.shape) - 1, region.shape);
  if (!OverrunOfBox(ref, index_at(at), index_at(corner), Padding::kOutside)) return;

  Dims low = region.shape;
  Dims high = at;
  int64_t inside = 0;
  do {
    const Dims element = index_at(at);
    if (OverrunOfBox(ref, element, element, Padding::kOutside)) {
      target.whole = false;
      if (!target.overrun) target.overrun = OverrunOfBox(ref, element, element, Padding::kInside);
      continue;
    }
    ++inside;
    for (int i = 0; i < ref.rank; ++i) {
      low[i] = std::min(low[i], at[i]);
      high[i] = std::max(high[i], at[i] + 1);
    }
  } while (Advance(at, region.shape));

  for (int i = 0; i < ref.rank; ++i) {
    region.offset = WrappingStep(region.offset, low[i], region.strides[i]);
    region.shape[i] = inside == 0 ? 0 : high[i] - low[i];
    target.skipped[i] += low[i];
  }
  target.ragged = inside != Product(region.shape);
}

}  // namespace

void Ref::SetWhole(Buffer& whole) {
  const Dims& sizes = whole.spec->shape;
  buffer = &whole;
  type = whole.spec->type;
  offset = pitch = taint = size_taint = 0;
  dropped.reset();
  reshaping.reset();
  rank = sizes.size();
  int64_t stride = 1;
  for (int axis = rank - 1; axis >= 0; --axis) {
    axes[axis] = {.size = sizes[axis],
                  .stride = stride,
                  .start = 0,
                  .limit = sizes[axis],
                  .buffer_axis = axis,
                  .padding = whole.padding.empty() ? 0 : static_cast<int>(whole.padding[axis])};
    stride *= sizes[axis];
  }
}

void Ref::SetTo(const Ref& other) {
  buffer = other.buffer;
  type = other.type;
  offset = other.offset;
  pitch = other.pitch;
  taint = other.taint;
  size_taint = other.size_taint;
  dropped = other.dropped;
  reshaping = other.reshaping;
  rank = other.rank;
  for (int axis = 0; axis < rank; ++axis) axes[axis] = other.axes[axis];
}

Dims Ref::shape() const {
  Dims sizes;
  for (int axis = 0; axis < rank; ++axis) sizes.push_back(axes[axis].size);
  return sizes;
}

void Ref::Slice(int axis, int64_t start, int64_t size) {
  RefAxis& sliced = axes[axis];
  offset = WrappingStep(offset, start, sliced.stride);
  sliced.start += start;
  sliced.size = std::max<int64_t>(size, 0);
  // A TPU takes a negative size for a huge one.
  if (size < 0 && !dropped) {
    dropped = Overrun{sliced.buffer_axis, sliced.start, sliced.start + size, sliced.limit};
  }
}

void Ref::Pad(int axis, int64_t size) {
  RefAxis& padded = axes[axis];
  padded.size = size;
  padded.padding = static_cast<int>(
      std::clamp<int64_t>(padded.start + size - padded.limit, padded.padding, size));
}

void Ref::Squeeze(uint32_t dropped_axes) {
  if (reshaping) reshaping = SqueezedReshaping(*this, dropped_axes);
  int kept = 0;
  for (int axis = 0; axis < rank; ++axis) {
    if ((dropped_axes >> axis & 1) == 0) {
      axes[kept++] = axes[axis];
    } else if (!dropped) {
      dropped = OverrunOf(axes[axis], 0, 0);
    }
  }
  rank = kept;
  if (reshaping) SettleIfScalar(*this);
}

bool Ref::Reshape(const Dims& new_shape) {
  const Dims old_shape = shape();
  if (pitch != 0 && (rank == 0 || new_shape.empty() || new_shape.back() != old_shape.back())) {
    return false;
  }
  Dims old_strides;
  for (int axis = 0; axis < rank; ++axis) old_strides.push_back(axes[axis].stride);
  const std::optional<Dims> strides = ReshapedStrides(old_shape, old_strides, new_shape);
  if (!strides) return false;
  const int64_t last_stride = rank == 0 ? 1 : old_strides.back();
  const Ref before = *this;
  const int added = new_shape.size() - rank;
  rank = new_shape.size();
  // Trailing axes that come through whole are still the buffer's, and end in its tiles' padding.
  bool same = true;
  for (int axis = rank - 1; axis >= 0; --axis) {
    const int64_t size = new_shape[axis];
    const RefAxis* old = axis >= added ? &before.axes[axis - added] : nullptr;
    same = same && old != nullptr && old->start == 0 && old->size == size && old->limit == size;
    axes[axis] = {.size = size,
                  .stride = (*strides)[axis],
                  .start = 0,
                  .limit = size,
                  .buffer_axis = same ? old->buffer_axis : -1};
  }
  reshaping.reset();
  if (!dropped && Product(new_shape) > 0) KeepBounds(*this, before);
  if (pitch == 0) return true;
  // An axis of size 1 may have been given any stride, but these must count whole rows.
  for (int axis = 0; axis + 1 < rank; ++axis) {
    if (new_shape[axis] == 1) axes[axis].stride = pitch;
  }
  axes[rank - 1].stride = last_stride;
  return true;
}

bool Ref::Bitcast(ElementType new_type) {
  const int64_t old_bits = BitsOf(type);
  const int64_t new_bits = BitsOf(new_type);
  type = new_type;
  if (old_bits == new_bits) return true;
  if (rank < 2) return false;
  RefAxis& rows = axes[rank - 2];
  const RefAxis& columns = axes[rank - 1];
  const int64_t row_stride = rows.stride;
  if (row_stride == 0 || (pitch != 0 && pitch != row_stride)) return false;

  bool exact = true;
  const auto rescale = [&](int64_t& row_count) {
    exact = exact && row_count * old_bits % new_bits == 0;
    row_count = row_count * old_bits / new_bits;
  };
  rescale(rows.size);
  if (dropped) return exact;  // Nothing can be reached, and the offset may be anything.
  // A new row is inside if all its bits are.
  const int64_t old_start = rows.start;
  rows.start = FloorDiv(old_start * old_bits, new_bits);
  rows.limit = rows.start + FloorDiv((rows.limit - old_start) * old_bits, new_bits);
  rows.buffer_axis = -1;
  if (reshaping) {
    Reshaping rescaled = *reshaping;
    Reshaping::Axis& axis = rescaled.axes[rank - 2];
    axis.bias += old_start * axis.scale;
    axis.scale = axis.scale * new_bits / old_bits;
    axis.bias -= rows.start * axis.scale;
    reshaping = std::make_shared<const Reshaping>(std::move(rescaled));
  }

  // The offset of the axis's first column is the start of a row, plus less than a row.
  const int64_t first_column = offset - columns.start * columns.stride;
  const int64_t column = (first_column % row_stride + row_stride) % row_stride;
  if (column + (columns.limit - 1) * columns.stride >= row_stride) return false;
  int64_t row = (first_column - column) / row_stride;
  offset -= row * row_stride;
  rescale(row);
  offset += row * row_stride;
  for (int axis = 0; axis < rank - 2; ++axis) {
    RefAxis& outer = axes[axis];
    // This stride is unused, so any whole rows will do.
    if (outer.limit == 1 && outer.start == 0) outer.stride = row_stride * 32;
    if (outer.stride % row_stride != 0) return false;
    outer.stride /= row_stride;
    rescale(outer.stride);
    outer.stride *= row_stride;
  }
  pitch = new_bits == BitsOf(buffer->spec->type) ? 0 : row_stride;
  return exact;
}

Target Ref::Locate(const Dims& index, const Dims& shape, const Dims& steps) const {
  Target target{.place = {.buffer = buffer, .type = type, .region = {}, .pitch = pitch},
                .skipped = {},
                .whole = !dropped,
                .overrun = dropped};
  Region& region = target.place.region;
  region.offset = offset;
  bool nothing = false;
  for (int i = 0; i < rank; ++i) {
    const RefAxis& axis = axes[i];
    const int64_t step = steps.empty() ? 1 : steps[i];
    int64_t count = shape[i];
    int64_t skipped = 0;
    nothing = nothing || count == 0;
    if (const auto overrun = OverrunOf(axis, index[i], index[i] + (count - 1) * step)) {
      if (!target.overrun && !IsInPadding(axis, *overrun)) target.overrun = overrun;
      target.whole = false;
      skipped = std::min(count, StepsToCover(-overrun->begin, step));
      count = std::max(std::min(count, StepsToCover(axis.limit - overrun->begin, step)), skipped) -
              skipped;
    }
    region.offset = WrappingStep(region.offset, index[i] + skipped * step, axis.stride);
    region.shape.push_back(count);
    region.strides.push_back(axis.stride * step);
    target.skipped.push_back(skipped);
  }
  const bool negative_size = dropped && dropped->end < dropped->begin;
  if (nothing && !negative_size) target.overrun.reset();
  if (reshaping && !dropped && !region.empty()) ClipToReshaping(*this, index, steps, target);
  if (dropped || target.ragged || region.empty()) {
    region = {.offset = 0, .shape = {0}, .strides = {1}};
    target.skipped = Dims::Filled(rank, 0);
  }
  return target;
}

}  // namespace smalti::interp
