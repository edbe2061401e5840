#include "interp/machine/write_claims.h"

#include <algorithm>
#include <cstring>
#include <iterator>

#include "interp/memory/poison.h"

namespace smalti::interp {

namespace {

constexpr int64_t kPatternElements = 64 * kPoisonPeriod;

}  // namespace

void WriteClaims::Add(Buffer& array, bool has_contents) {
  Array& added = arrays_[array.spec] = {.buffer = &array, .pattern = {}, .ends = {}, .granted = {}};
  const int64_t period = kPoisonPeriod * array.element_bytes();
  added.pattern.resize(has_contents ? std::min(array.size, kPatternElements) * array.element_bytes()
                                    : 0);
  for (int64_t i = 0; i < std::ssize(added.pattern); ++i) added.pattern[i] = array.data[i % period];
}

template <typename Visit>
void WriteClaims::ForEachPiece(const Array& array, DenseRun run, Visit visit) {
  const int bytes = array.buffer->element_bytes();
  for (int64_t at = run.offset, count = 0; at < run.end(); at += count) {
    const int64_t phase = at % kPatternElements;
    count = std::min(run.end() - at, kPatternElements - phase);
    visit(array.buffer->data + at * bytes, array.pattern.data() + phase * bytes, count * bytes);
  }
}

bool WriteClaims::Insert(Array& array, DenseRun run) {
  auto next = array.ends.lower_bound(run.offset);
  const auto previous = next == array.ends.begin() ? array.ends.end() : std::prev(next);
  if ((next != array.ends.end() && next->first < run.end()) ||
      (previous != array.ends.end() && previous->second > run.offset))
    return false;
  int64_t end = run.end();
  if (next != array.ends.end() && next->first == end) {
    end = next->second;
    next = array.ends.erase(next);
  }
  if (previous != array.ends.end() && previous->second == run.offset) {
    previous->second = end;
  } else {
    array.ends.emplace_hint(next, run.offset, end);
  }
  return true;
}

bool WriteClaims::Claim(const Place& place) {
  Array& array = arrays_.at(place.buffer->spec);
  if (!CoversWholeElements(place)) return false;
  const DenseRuns runs = RunsOf(Footprint(place));
  {
    const std::scoped_lock lock(mutex_);
    if (!std::ranges::all_of(runs, [&](DenseRun run) { return Insert(array, run); })) return false;
  }
  if (array.pattern.empty()) return true;
  // Only now is it sure that no other thread writes them.
  bool repeats = true;
  for (const DenseRun& run : runs) {
    ForEachPiece(array, run, [&](const std::byte* memory, const std::byte* pattern, size_t bytes) {
      repeats = repeats && std::memcmp(memory, pattern, bytes) == 0;
    });
  }
  if (!repeats) return false;
  const std::scoped_lock lock(mutex_);
  array.granted.insert(array.granted.end(), runs.begin(), runs.end());
  return true;
}

void WriteClaims::Commit() {
  for (const auto& [spec, array] : arrays_) {
    for (const auto& [offset, end] : array.ends) array.buffer->shadow.Fill(offset, end - offset, 0);
  }
}

void WriteClaims::Undo() {
  for (const auto& [spec, array] : arrays_) {
    for (const DenseRun& run : array.granted)
      ForEachPiece(array, run, [](std::byte* memory, const std::byte* pattern, size_t bytes) {
        std::memcpy(memory, pattern, bytes);
      });
  }
}

}  // namespace smalti::interp
