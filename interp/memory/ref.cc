#include "interp/memory/ref.h"

#include <algorithm>

#include "interp/memory/strided.h"

namespace smalti::interp {

namespace {

int64_t CeilDiv(int64_t a, int64_t b) { return a <= 0 ? 0 : (a + b - 1) / b; }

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

}  // namespace

void Ref::SetWhole(Buffer& whole) {
  const Dims& sizes = whole.spec->shape;
  buffer = &whole;
  type = whole.spec->type;
  offset = pitch = taint = size_taint = 0;
  dropped.reset();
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
  int kept = 0;
  for (int axis = 0; axis < rank; ++axis) {
    if ((dropped_axes >> axis & 1) == 0) {
      axes[kept++] = axes[axis];
    } else if (!dropped) {
      dropped = OverrunOf(axes[axis], 0, 0);
    }
  }
  rank = kept;
}

bool Ref::Reshape(const Dims& new_shape) {
  const Dims old_shape = shape();
  if (pitch != 0 && (rank == 0 || new_shape.empty() || new_shape.back() != old_shape.back())) {
    return false;
  }
  Dims old_strides;
  // If only the end of the first axis sticks out, the elements before it stay in reach.
  int64_t inside = Product(old_shape);
  for (int axis = 0; axis < rank; ++axis) {
    const RefAxis& old = axes[axis];
    old_strides.push_back(old.stride);
    if (old.size == 0) continue;
    const std::optional<Overrun> overrun = OverrunOf(old, 0, old.size - 1);
    if (!overrun) continue;
    if (axis == 0 && !new_shape.empty() && old.start >= 0 && old.start < old.limit) {
      inside = inside / old.size * (old.limit - old.start);
    } else if (!dropped) {
      dropped = overrun;
    }
  }
  const std::optional<Dims> strides = ReshapedStrides(old_shape, old_strides, new_shape);
  if (!strides) return false;
  const int64_t last_stride = rank == 0 ? 1 : old_strides.back();
  const std::array<RefAxis, kMaxRank> old_axes = axes;
  const int added = new_shape.size() - rank;
  rank = new_shape.size();
  // Trailing axes that come through whole are still the buffer's, and end in its tiles' padding.
  bool same = true;
  for (int axis = rank - 1; axis >= 0; --axis) {
    const int64_t size = new_shape[axis];
    const RefAxis* old = axis >= added ? &old_axes[axis - added] : nullptr;
    same = same && old != nullptr && old->start == 0 && old->size == size && old->limit == size;
    axes[axis] = {.size = size,
                  .stride = (*strides)[axis],
                  .start = 0,
                  .limit = size,
                  .buffer_axis = same ? old->buffer_axis : -1};
  }
  if (inside != Product(new_shape)) axes[0].limit = inside / (Product(new_shape) / new_shape[0]);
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
  rows.start = rows.start * old_bits / new_bits;
  rows.limit = rows.limit * old_bits / new_bits;
  rows.buffer_axis = -1;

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
    if (outer.limit == 1) outer.stride = row_stride * 32;  // Unused, so any whole rows will do.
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
      const bool in_padding = overrun->begin >= 0 && overrun->end <= axis.limit + axis.padding;
      if (!target.overrun && !in_padding) target.overrun = overrun;
      target.whole = false;
      skipped = std::min(count, CeilDiv(-overrun->begin, step));
      count =
          std::max(std::min(count, CeilDiv(axis.limit - overrun->begin, step)), skipped) - skipped;
    }
    region.offset = WrappingStep(region.offset, index[i] + skipped * step, axis.stride);
    region.shape.push_back(count);
    region.strides.push_back(axis.stride * step);
    target.skipped.push_back(skipped);
  }
  const bool negative_size = dropped && dropped->end < dropped->begin;
  if (nothing && !negative_size) target.overrun.reset();
  if (dropped || region.empty()) {
    region = {.offset = 0, .shape = {0}, .strides = {1}};
    target.skipped = Dims::Filled(rank, 0);
  }
  return target;
}

}  // namespace smalti::interp
