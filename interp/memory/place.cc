#include "interp/memory/place.h"

#include <algorithm>
#include <cstring>
#include <optional>
#include <utility>

#include "interp/memory/repack.h"
#include "interp/memory/runs.h"
#include "interp/memory/storage.h"
#include "interp/memory/strided.h"
#include "interp/threads/thread_pool.h"

namespace smalti::interp {

namespace {

int BufferBits(const Place& place) { return BitsOf(place.buffer->spec->type); }
bool PacksRows(const Place& place) { return BitsOf(place.type) > BufferBits(place); }

// Of a repacked place. Its last axis steps by rows if a view has dropped the axis of its columns.
bool HasColumns(const Place& place) {
  const Region& region = place.region;
  return !region.shape.empty() && region.strides.back() < place.pitch;
}
int RowAxesOf(const Place& place) {
  return place.region.shape.size() - (HasColumns(place) ? 1 : 0);
}

// Calls `visit(RowPart, offset in the buffer, offset in the other array)` for each row of a
// repacked place. If that packs several of the buffer's rows, the part and the offset are the first
// one's.
template <typename Visit>
void ForEachViewRow(const Place& place, Dims other_strides, Visit visit) {
  const ElementType own = place.buffer->spec->type;
  Region region = place.region;
  if (!HasColumns(place)) {
    region.shape.push_back(1);
    region.strides.push_back(1);
    other_strides.push_back(1);
  }
  ForEachLastAxisRow(region.shape, region.strides, other_strides, [&](const RowPair& pair) {
    const int64_t row = (region.offset + pair.a) / place.pitch;
    const int64_t column = (region.offset + pair.a) % place.pitch;
    if (PacksRows(place)) {
      const int parts = BitsOf(place.type) / BitsOf(own);
      visit(RowPart{place.type, own, 0, pair.count, pair.b_step, pair.a_step},
            row * parts * place.pitch + column, pair.b);
    } else {
      const int parts = BitsOf(own) / BitsOf(place.type);
      const int part = static_cast<int>(row % parts);
      visit(RowPart{own, place.type, part, pair.count, pair.a_step, pair.b_step},
            row / parts * place.pitch + column, pair.b);
    }
  });
}

// Room for the taints from the first element of a buffer's row to its last.
class RowTaints {
 public:
  explicit RowTaints(const Place& place)
      : shadow_(place.buffer->shadow),
        count_(HasColumns(place) ? (place.region.shape.back() - 1) * place.region.strides.back() + 1
                                 : 1),
        storage_(count_ * sizeof(Taint)) {}

  Taint* Read(int64_t offset) {
    shadow_.Read(offset, count_, storage_.data<Taint>());
    return storage_.data<Taint>();
  }
  void Write(int64_t offset) { shadow_.Write(offset, count_, storage_.data<Taint>()); }

 private:
  Shadow& shadow_;
  int64_t count_;
  Storage storage_;
};

// The taints of a row of words, from those of the buffer's narrow rows.
void PackTaints(const Place& place, RowPart row, RowTaints& taints, int64_t own, Taint* words) {
  const Shadow& shadow = place.buffer->shadow;
  const std::optional<Taint> uniform =
      shadow.Uniform(own, (row.parts() - 1) * place.pitch + (row.count - 1) * row.narrow_step + 1);
  const int64_t count = std::exchange(row.count, uniform ? 1 : row.count);
  for (row.part = 0; row.part < row.parts(); ++row.part) {
    row.is_fresh = row.part == 0;
    InsertPart(row, words, uniform ? &*uniform : taints.Read(own + row.part * place.pitch));
  }
  if (!uniform) return;
  const Taint word = *words;
  if (row.wide_step == 1) return static_cast<void>(std::fill_n(words, count, word));
  for (int64_t i = 1; i < count; ++i) words[i * row.wide_step] = word;
}

void ReadRepacked(const Place& place, const Elements& to) {
  const Buffer& buffer = *place.buffer;
  RowTaints taints(place);
  ForEachViewRow(place, to.strides, [&](const RowPart& row, int64_t own, int64_t other) {
    const std::byte* held = buffer.data + own * buffer.element_bytes();
    std::byte* data = to.data + other * StoredBytes(place.type);
    if (PacksRows(place)) {
      InsertParts(row, data, held, place.pitch);
      if (to.taints != nullptr) PackTaints(place, row, taints, own, to.taints + other);
    } else {
      ExtractPart(row, held, data);
      if (to.taints != nullptr) ExtractPart(row, taints.Read(own), to.taints + other);
    }
  });
}

void WriteRepacked(const Place& place, const Elements& from) {
  Buffer& buffer = *place.buffer;
  const bool defines_all = from.taints == nullptr && CoversWholeElements(place);
  RowTaints taints(place);
  ForEachViewRow(place, from.strides, [&](RowPart row, int64_t own, int64_t other) {
    std::byte* held = buffer.data + own * buffer.element_bytes();
    const std::byte* data = from.data + other * StoredBytes(place.type);
    if (PacksRows(place)) {
      ExtractParts(row, data, held, place.pitch);
      for (; from.taints != nullptr && row.part < row.parts(); ++row.part, own += place.pitch) {
        ExtractPart(row, from.taints + other, taints.Read(own));
        taints.Write(own);
      }
      return;
    }
    InsertPart(row, held, data);
    if (defines_all || (from.taints == nullptr && buffer.shadow.AllDefined())) return;
    static constexpr Taint kDefined = 0;
    if (from.taints == nullptr) row.narrow_step = 0;
    InsertPart(row, taints.Read(own), from.taints == nullptr ? &kDefined : from.taints + other);
    taints.Write(own);
  });
  if (defines_all) SetTaint(place, 0);
}

// Adds the last two axes: adjacent rows of the buffer, and the place's columns.
Region WithRows(Region words, int64_t rows, const Place& place) {
  const Region& region = place.region;
  words.shape.push_back(rows);
  words.strides.push_back(place.pitch);
  if (HasColumns(place)) {
    words.shape.push_back(region.shape.back());
    words.strides.push_back(region.strides.back());
  }
  return words;
}

Region PackedFootprint(const Place& place) {
  const int parts = BitsOf(place.type) / BufferBits(place);
  const Region& region = place.region;
  const int64_t column = region.offset % place.pitch;
  Region words{.offset = (region.offset - column) * parts + column, .shape = {}, .strides = {}};
  for (int axis = 0; axis < RowAxesOf(place); ++axis) {
    words.shape.push_back(region.shape[axis]);
    words.strides.push_back(region.strides[axis] * parts);
  }
  return WithRows(words, parts, place);
}

Region SplitFootprint(const Place& place) {
  const int parts = BufferBits(place) / BitsOf(place.type);
  const Region& region = place.region;
  const int64_t first_row = region.offset / place.pitch;
  Region words{.offset = first_row / parts * place.pitch + region.offset % place.pitch,
               .shape = {},
               .strides = {}};
  // From the first axis that steps by part of a word, the rows are covered as one range.
  int64_t last_row = first_row;
  for (int axis = 0; axis < RowAxesOf(place); ++axis) {
    const int64_t rows = region.strides[axis] / place.pitch;
    if (last_row == first_row && rows % parts == 0) {
      words.shape.push_back(region.shape[axis]);
      words.strides.push_back(region.strides[axis] / parts);
    } else {
      last_row += (region.shape[axis] - 1) * rows;
    }
  }
  return WithRows(words, last_row / parts - first_row / parts + 1, place);
}

// Dense room for elements and their taints.
struct Snapshot {
  Snapshot(const Dims& shape, int bytes)
      : data(Product(shape) * bytes),
        taints(Product(shape) * sizeof(Taint)),
        elements{data.data(), taints.data<Taint>(), DenseStrides(shape)} {}

  Storage data;
  Storage taints;
  Elements elements;
};

// Between places of two buffers that are not repacked.
void CopyTaints(const Place& to, const Place& from) {
  Shadow& target = to.buffer->shadow;
  const Shadow& source = from.buffer->shadow;
  ForEachRow(to.region.shape, to.region.strides, from.region.strides, [&](const RowPair& row) {
    const int64_t run = row.a_step == 1 && row.b_step == 1 ? row.count : 1;
    for (int64_t i = 0; i < row.count; i += run) {
      target.Copy(to.region.offset + row.a + i * row.a_step, run, source,
                  from.region.offset + row.b + i * row.b_step);
    }
  });
}

// Whether the lowest nibbles alone show that two places differ. That settles it for most pairs.
bool DifferAtFirst(const Place& a, const Place& b) {
  if (b.repacked() || BufferBits(a) > BitsOf(a.type) || BufferBits(a) < 4 ||
      !a.buffer->array_strides.empty() || b.buffer->shadow.At(b.region.offset) != 0)
    return false;
  const int64_t offset = a.repacked() ? Footprint(a).offset : a.region.offset;
  const uint32_t bits = ReadWord(a.buffer->element_bytes(), a.buffer->data, offset) ^
                        ReadWord(StoredBytes(b.type), Memory(b).data, 0);
  return (WithoutGuess(a.buffer->shadow.At(offset)) & 1) != 0 || (bits & 0xF) != 0;
}

// Null unless the elements are adjacent and defined.
const std::byte* DefinedBytes(const Place& place) {
  if (place.repacked() || !IsDefined(place)) return nullptr;
  const Elements memory = Memory(place);
  return IsDense(place.region.shape, memory.strides) ? memory.data : nullptr;
}

}  // namespace

void CopyElements(int element_bytes, const Dims& shape, const Elements& to, const Elements& from,
                  int threads) {
  CopyStrided(element_bytes, shape, to.data, to.strides, from.data, from.strides, threads);
  if (to.taints == nullptr) return;
  if (from.taints != nullptr) {
    return CopyStrided(sizeof(Taint), shape, to.taints, to.strides, from.taints, from.strides);
  }
  const Taint defined = 0;
  CopyStrided(sizeof(Taint), shape, to.taints, to.strides, &defined, Dims::Filled(shape.size(), 0));
}

Place WholePlace(Buffer& buffer) {
  const Dims& shape = buffer.spec->shape;
  return {.buffer = &buffer,
          .type = buffer.spec->type,
          .region = {.offset = 0, .shape = shape, .strides = DenseStrides(shape)}};
}

Region Footprint(const Place& place) {
  if (!place.repacked() || place.region.empty()) return place.region;
  return PacksRows(place) ? PackedFootprint(place) : SplitFootprint(place);
}

bool CoversWholeElements(const Place& place) {
  if (BitsOf(place.type) >= BufferBits(place)) return true;
  return Product(Footprint(place).shape) * BufferBits(place) ==
         Product(place.region.shape) * BitsOf(place.type);
}

Elements Memory(const Place& place) {
  const Buffer& buffer = *place.buffer;
  const Region& region = place.region;
  Elements memory{.data = buffer.data, .strides = region.strides};
  if (buffer.array_strides.empty()) return memory.At(region.offset, buffer.element_bytes());
  // The window has no views, so the place has the window's own axes.
  const Dims& shape = buffer.spec->shape;
  int64_t dense_stride = 1;
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    const bool unit = region.strides[axis] == dense_stride;
    memory.strides[axis] =
        buffer.array_strides[axis] * (unit ? 1 : region.strides[axis] / dense_stride);
    dense_stride *= shape[axis];
  }
  if (region.offset == 0) return memory;
  const int64_t offset = OffsetOf(IndexAt(region.offset, shape), buffer.array_strides);
  return memory.At(offset, buffer.element_bytes());
}

bool IsDefined(const Place& place) {
  const Shadow& shadow = place.buffer->shadow;
  if (shadow.AllDefined() || place.region.empty()) return true;
  if (!place.repacked() && place.region.contiguous())
    return shadow.Defined(place.region.offset, Product(place.region.shape));
  const Region region = Footprint(place);
  if (const auto taint = shadow.Uniform(region.offset, region.last() - region.offset + 1))
    return *taint == 0;
  bool defined = true;
  ForEachRun(region, [&](int64_t offset, int64_t count) {
    defined = defined && shadow.Defined(offset, count);
  });
  return defined;
}

Taint FirstTaint(const Place& place) {
  const Shadow& shadow = place.buffer->shadow;
  Taint taint = 0;
  ForEachRun(Footprint(place), [&](int64_t offset, int64_t count) {
    if (taint != 0 || shadow.Defined(offset, count)) return;
    for (int64_t i = 0; taint == 0; ++i) taint = shadow.At(offset + i);
  });
  return taint;
}

void SetTaint(const Place& place, Taint taint) {
  Shadow& shadow = place.buffer->shadow;
  if (taint == 0 && shadow.AllDefined()) return;
  ForEachRun(Footprint(place),
             [&](int64_t offset, int64_t count) { shadow.Fill(offset, count, taint); });
}

void Read(const Place& place, const Elements& to, int threads) {
  const Region& region = place.region;
  if (region.empty()) return;
  const int bytes = StoredBytes(place.type);
  if (const int64_t all = Product(region.shape) * bytes; SharesFor(threads, all) > 1) {
    const auto* longer = std::ranges::find_if(region.shape, [](int64_t size) { return size > 1; });
    const auto axis = static_cast<int>(longer - region.shape.begin());
    return ShareRange(threads, *longer, all, [&](int64_t first, int64_t end) {
      Place share = place;
      share.region.offset += first * region.strides[axis];
      share.region.shape[axis] = end - first;
      Read(share, to.At(first * to.strides[axis], bytes));
    });
  }
  if (place.repacked()) return ReadRepacked(place, to);
  const Elements from = Memory(place);
  CopyStrided(bytes, region.shape, to.data, to.strides, from.data, from.strides);
  if (to.taints == nullptr) return;
  const Shadow& shadow = place.buffer->shadow;
  ForEachRow(region.shape, region.strides, to.strides, [&](const RowPair& row) {
    const int64_t offset = region.offset + row.a;
    if (row.a_step == 1 && row.b_step == 1)
      return shadow.Read(offset, row.count, to.taints + row.b);
    for (int64_t i = 0; i < row.count; ++i) {
      to.taints[row.b + i * row.b_step] = shadow.At(offset + i * row.a_step);
    }
  });
}

void Write(const Place& place, const Elements& from, int threads) {
  const Region& region = place.region;
  if (region.empty()) return;
  if (place.repacked()) return WriteRepacked(place, from);
  const Elements to = Memory(place);
  CopyStrided(StoredBytes(place.type), region.shape, to.data, to.strides, from.data, from.strides,
              threads);
  if (from.taints == nullptr) return SetTaint(place, 0);
  Shadow& shadow = place.buffer->shadow;
  ForEachRow(region.shape, region.strides, from.strides, [&](const RowPair& row) {
    const int64_t offset = region.offset + row.a;
    const Taint* taints = from.taints + row.b;
    if (row.a_step == 1 && row.b_step == 1) return shadow.Write(offset, row.count, taints);
    if (row.a_step == 1 && row.b_step == 0) return shadow.Fill(offset, row.count, *taints);
    for (int64_t i = 0; i < row.count; ++i) {
      shadow.Fill(offset + i * row.a_step, 1, taints[i * row.b_step]);
    }
  });
}

bool Copy(const Place& to, const Place& from, int threads) {
  const Dims& shape = from.region.shape;
  const int64_t count = Product(shape);
  if (count == 0) return true;
  const bool defined = IsDefined(from);
  const bool are_apart = to.buffer != from.buffer;
  if (defined && !from.repacked()) {
    Write(to, Memory(from), are_apart ? threads : 1);
    return true;
  }
  if (are_apart && !to.repacked() && defined) {
    Read(from, Memory(to), threads);
    SetTaint(to, 0);
    return true;
  }
  if (are_apart && !to.repacked() && !from.repacked()) {
    const Elements source = Memory(from);
    const Elements target = Memory(to);
    CopyStrided(StoredBytes(to.type), shape, target.data, target.strides, source.data,
                source.strides, threads);
    CopyTaints(to, from);
    return false;
  }
  const Storage data(count * StoredBytes(from.type));
  const Storage taints = defined ? Storage() : Storage(count * sizeof(Taint));
  const Elements staged{.data = data.data(),
                        .taints = defined ? nullptr : taints.data<Taint>(),
                        .strides = DenseStrides(shape)};
  Read(from, staged);
  Write(to, staged);
  return defined;
}

bool Holds(const Place& place, const Elements& elements) {
  const Dims& shape = place.region.shape;
  const int bytes = StoredBytes(place.type);
  const Snapshot given(shape, bytes);
  CopyElements(bytes, shape, given.elements, elements);
  const Snapshot held(shape, bytes);
  Read(place, held.elements);
  const int64_t count = Product(shape);
  if (!AnyTaint(held.elements.taints, count) && !AnyTaint(given.elements.taints, count))
    return std::memcmp(given.data.data(), held.data.data(), count * bytes) == 0;
  for (int64_t i = 0; i < count; ++i) {
    const Taint undefined = WithoutGuess(held.elements.taints[i]) & kAllNibbles;
    if ((WithoutGuess(given.elements.taints[i]) & kAllNibbles) != undefined) return false;
    if (undefined == 0 &&
        ReadWord(bytes, given.data.data(), i) != ReadWord(bytes, held.data.data(), i))
      return false;
  }
  return true;
}

bool HoldSame(const Place& a, const Place& b) {
  if (b.region.empty()) return true;
  if (DifferAtFirst(a, b)) return false;
  if (const std::byte *in_a = DefinedBytes(a), *in_b = DefinedBytes(b);
      in_a != nullptr && in_b != nullptr)
    return std::memcmp(in_a, in_b, Product(b.region.shape) * StoredBytes(b.type)) == 0;
  const Snapshot copy(b.region.shape, StoredBytes(b.type));
  Read(b, copy.elements);
  return Holds(a, copy.elements);
}

}  // namespace smalti::interp
