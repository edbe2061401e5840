#include "interp/machine/origins.h"

#include <algorithm>

namespace smalti::interp {

template <typename Matches>
OriginId Origins::Find(int first, int last, const Origin& fresh, Matches matches) {
  for (int id = first; id < last; ++id) {
    Origin& origin = origins_[id];
    if (origin.buffer == nullptr) origin = fresh;
    if (origin.kind == fresh.kind && origin.buffer == fresh.buffer && matches(origin)) return id;
  }
  origins_[last].kind = fresh.kind;
  return last;
}

Taint Origins::TaintFor(OriginKind kind, const BufferSpec& buffer) {
  return TaintFrom(Find(kLastGuess + 1, kFirstStray - 1, {.kind = kind, .buffer = &buffer},
                        [](const Origin&) { return true; }));
}

Taint Origins::GuessFor(OriginKind kind, const BufferSpec& buffer) {
  return TaintFrom(
      Find(1, kLastGuess, {.kind = kind, .buffer = &buffer}, [](const Origin&) { return true; }));
}

Taint Origins::TaintForStray(const BufferSpec& buffer, ProgramPoint load, const Overrun& overrun) {
  const Origin fresh{
      .kind = OriginKind::kStray, .buffer = &buffer, .reads = {load}, .overrun = overrun};
  const OriginId id = Find(kFirstStray, origins_.size() - 1, fresh,
                           [&](const Origin& origin) { return origin.reads[0].site == load.site; });
  // The latest stray load of a line is the likeliest to be the one that is used.
  if (origins_[id].buffer != nullptr) origins_[id] = fresh;
  return TaintFrom(id);
}

void Origins::NoteRead(Taint taint, const BufferSpec& buffer, ProgramPoint load) {
  constexpr size_t kMostReads = 3;
  Origin& origin = origins_[OriginOf(taint)];
  if (origin.buffer == nullptr || origin.kind == OriginKind::kStray) return;
  // Loads of later copies say little, but the first load may be of a window or a DMA's target.
  if (origin.buffer != &buffer && !origin.reads.empty()) return;
  const bool known =
      std::ranges::any_of(origin.reads, [&](ProgramPoint m) { return m.site == load.site; });
  if (!known && origin.reads.size() < kMostReads) origin.reads.push_back(load);
}

}  // namespace smalti::interp
