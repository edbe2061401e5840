#include "interp/machine/origins.h"

#include <algorithm>

namespace smalti::interp {

template <typename Matches>
OriginId Origins::Find(int first, int last, const Origin& fresh, Matches matches) {
  for (int id = first; id < last; ++id) {
    Origin& origin = origins_[id];
    if (!origin.is_known()) origin = fresh;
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

Taint Origins::TaintForLine(const Origin& fresh) {
  const bool is_stray = fresh.is_stray();
  const OriginId id = Find(
      is_stray ? kFirstStray : kLastGuess + 1, is_stray ? kFirstRace - 1 : kFirstStray - 1, fresh,
      [&](const Origin& origin) { return origin.reads[0].site == fresh.reads[0].site; });
  // The latest value of a line is the likeliest to be the one that is used.
  if (origins_[id].is_known()) origins_[id] = fresh;
  return TaintFrom(id);
}

Taint Origins::TaintForStray(const BufferSpec& buffer, ProgramPoint load, const Overrun& overrun) {
  return TaintForLine(
      {.kind = OriginKind::kStray, .buffer = &buffer, .reads = {load}, .overrun = overrun});
}

Taint Origins::TaintForStrayGather(ProgramPoint gather, const Overrun& overrun) {
  return TaintForLine({.kind = OriginKind::kStrayGather, .reads = {gather}, .overrun = overrun});
}

Taint Origins::TaintForUnseeded(ProgramPoint draw) {
  return TaintForLine({.kind = OriginKind::kUnseeded, .reads = {draw}});
}

Taint Origins::TaintForNonFinite(bool is_nan, ProgramPoint op) {
  const Origin fresh{.kind = is_nan ? OriginKind::kNan : OriginKind::kInfinity, .reads = {op}};
  return TaintFrom(Find(1, kLastGuess, fresh,
                        [&](const Origin& origin) { return origin.reads[0].site == op.site; }));
}

Taint Origins::NewRace(bool is_guess) {
  static const BufferSpec kUnnamed{};  // The race's own finding names the buffer.
  const int end = is_guess ? kLastGuess : static_cast<int>(origins_.size());
  for (int id = is_guess ? 1 : kFirstRace; id < end; ++id) {
    if (origins_[id].is_known()) continue;
    origins_[id] = {.kind = OriginKind::kRace, .buffer = &kUnnamed};
    return TaintFrom(id);
  }
  return 0;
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
