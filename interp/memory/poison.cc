#include "interp/memory/poison.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstring>
#include <mutex>

#include "interp/memory/strided.h"
#include "interp/simd/kernels.h"
#include "interp/simd/scalar_formats.h"
#include "interp/threads/thread_pool.h"

namespace smalti::interp {

namespace {

std::atomic<bool> poison_exists = false;

uint32_t Poisoned(ElementType type, uint32_t bits, Taint taint, uint32_t poison) {
  const Taint nibbles = NibblesOf(type);
  if ((taint & nibbles) == nibbles) return poison;
  for (int nibble = 0; nibble < 8; ++nibble) {
    if ((taint >> nibble & 1) != 0) bits &= ~(0xFU << 4 * nibble);
  }
  return bits;
}

using Period = std::array<uint32_t, kPoisonPeriod>;
using PoisonFound = absl::FunctionRef<void(int64_t offset, int64_t count)>;

Period PeriodOf(ElementType type) {
  Period period;
  for (int i = 0; i < kPoisonPeriod; ++i) period[i] = PoisonAt(type, i);
  return period;
}

// Finds whole periods among the elements from `first` to `last`, by their bits within `mask`. A
// chance match beside a period does not count.
void FindPeriods(const Buffer& buffer, int64_t first, int64_t last, const Period& period,
                 uint32_t mask, PoisonFound found) {
  WithWord(StoredBytes(buffer.spec->type), [&]<typename Word>(Word) {
    const auto* words = reinterpret_cast<const Word*>(buffer.data);
    // Nearly every group differs in its first eight bytes, which one load compares.
    using Head = std::array<Word, sizeof(uint64_t) / sizeof(Word)>;
    Head head;
    Head head_mask;
    std::copy_n(period.begin(), head.size(), head.begin());
    head_mask.fill(static_cast<Word>(mask));
    const auto wanted = std::bit_cast<uint64_t>(head);
    const auto compared = std::bit_cast<uint64_t>(head_mask);
    std::array<Word, kPoisonPeriod> stored;
    std::ranges::copy(period, stored.begin());
    const auto holds_period = [=, &stored](int64_t at) {
      uint64_t bytes = 0;
      std::memcpy(&bytes, words + at, sizeof(bytes));
      if (((bytes ^ wanted) & compared) != 0) return false;
      Word differing = 0;
      for (int i = 0; i < kPoisonPeriod; ++i) differing |= words[at + i] ^ stored[i];
      return (differing & mask) == 0;
    };
    const int64_t aligned = RoundUp(first, kPoisonPeriod);
    for (int64_t begin = aligned; begin + kPoisonPeriod <= last; begin += kPoisonPeriod) {
      if (!holds_period(begin)) [[likely]] {
        continue;
      }
      int64_t end = begin + kPoisonPeriod;
      // Mostly all the rest repeats it.
      const int64_t rest = (last - end) / kPoisonPeriod * kPoisonPeriod;
      if (std::memcmp(words + begin, words + end, rest * sizeof(Word)) == 0) end += rest;
      while (end + kPoisonPeriod <= last && holds_period(end)) end += kPoisonPeriod;
      found(begin, end - begin);
      begin = end;
    }
  });
}

// Calls `found` for each run of elements whose bits within `mask` are `pattern`.
void FindRuns(const Buffer& buffer, int64_t first, int64_t last, uint32_t pattern, uint32_t mask,
              PoisonFound found) {
  const int bytes = StoredBytes(buffer.spec->type);
  for (int64_t begin = first, end = 0; begin < last; begin = end) {
    begin += FindPattern(bytes, buffer.data + begin * bytes, last - begin, pattern, mask);
    end = begin + SkipPattern(bytes, buffer.data + begin * bytes, last - begin, pattern, mask);
    if (end > begin) found(begin, end - begin);
  }
}

void FindInWideFloats(const Buffer& buffer, int64_t begin, int64_t end, PoisonFound found) {
  using enum ElementType;
  const ElementType type = buffer.spec->type;
  const uint32_t sign = 1U << (BitsOf(type) - 1);
  const uint32_t nan = NarrowScalar(type, scalar::kQuietNan);
  const Period period = PeriodOf(type);
  Period negated = period;
  for (uint32_t& bits : negated) bits ^= sign;
  // Among every value of a 16-bit type, one element matches; two neighbours do not.
  const auto found_if_several = [&](int64_t offset, int64_t count) {
    if (count > 1 || buffer.size == 1) found(offset, count);
  };
  FindRuns(buffer, begin, end, nan, nan, [&](int64_t first, int64_t count) {
    const int64_t last = first + count;
    bool is_covered = false;
    FindPeriods(buffer, first, last, period, sign, [&](int64_t offset, int64_t length) {
      is_covered = length == count;
      found(offset, length);
    });
    if (is_covered) return;
    FindPeriods(buffer, first, last, negated, sign, found);
    if (type != kF32)
      return FindRuns(buffer, first, last, PoisonBits(type), sign - 1, found_if_several);
    FindRuns(buffer, first, last, PoisonBits(type), sign - 1, found);
    for (const ElementType narrow : {kBf16, kF16})
      FindRuns(buffer, first, last, WidenScalar(narrow, PoisonBits(narrow)), sign - 1,
               found_if_several);
  });
}

void FindPoison(const Buffer& buffer, int64_t begin, int64_t end, PoisonFound found) {
  const ElementType type = buffer.spec->type;
  if (type == ElementType::kI32) {
    // Among many random words one may match; two neighbours will not.
    return FindRuns(buffer, begin, end, PoisonBits(type), ~0U, [&](int64_t at, int64_t count) {
      if (count > 1 || buffer.size <= 4096) found(at, count);
    });
  }
  if (PoisonIsReserved(type)) return FindInWideFloats(buffer, begin, end, found);
  const Period period = PeriodOf(type);
  if (BitsOf(type) < 4 || std::ranges::count(period, period[0]) == kPoisonPeriod) return;
  // XLA changes the last bit of this type's NaNs.
  const uint32_t mask = type == ElementType::kF8E5M2 ? 0xFE : scalar::LowBits(BitsOf(type));
  FindPeriods(buffer, begin, end, period, mask, found);
}

template <typename Word>
void PoisonEach(ElementType type, Word* __restrict words, const Taint* taints, int64_t count) {
  const Taint nibbles = NibblesOf(type);
  const auto poison = static_cast<Word>(PoisonBits(type));
  Taint partial = 0;
  for (int64_t i = 0; i < count; ++i) {
    const Taint undefined = WithoutGuess(taints[i]) & nibbles;
    words[i] = undefined == nibbles ? poison : words[i];
    partial |= undefined == nibbles ? 0 : undefined;
  }
  for (int64_t i = 0; i < count && partial != 0; ++i)
    words[i] = static_cast<Word>(Poisoned(type, words[i], WithoutGuess(taints[i]), poison));
}

}  // namespace

void NotePoison() { poison_exists = true; }

void TaintPoison(Buffer& buffer, int threads, absl::FunctionRef<Taint()> guess) {
  if (!poison_exists) return;
  constexpr int64_t kChunk = 1 << 16;  // It stays in the cache for a second look.
  std::mutex mutex;
  Taint taint = 0;
  ParallelFor(threads, CeilDiv(buffer.size, kChunk), [&](int64_t chunk) {
    // Chunks overlap, so that each pair of neighbours lies in one.
    const int64_t end = std::min(buffer.size, (chunk + 1) * kChunk + kPoisonPeriod);
    FindPoison(buffer, chunk * kChunk, end, [&](int64_t offset, int64_t count) {
      const std::scoped_lock lock(mutex);
      if (taint == 0) taint = guess();
      buffer.shadow.Fill(offset, count, taint);
    });
  });
}

Taint PoisonTainted(ElementType type, std::byte* data, const Taint* taints, int64_t count) {
  constexpr int64_t kRun = 128;  // Mostly a row's elements are all defined or all undefined.
  const Taint nibbles = NibblesOf(type);
  Taint highest = 0;
  WithWord(StoredBytes(type), [&]<typename Word>(Word) {
    for (int64_t at = 0; at < count; at += kRun) {
      const int64_t length = std::min(kRun, count - at);
      auto* words = reinterpret_cast<Word*>(data) + at;
      const std::optional<Taint> uniform = UniformTaint(taints + at, length);
      highest = std::max(highest, uniform ? *uniform : HighestTaint(taints + at, length));
      if (uniform && WithoutGuess(*uniform) == 0) continue;
      if (uniform && (*uniform & nibbles) == nibbles) {
        std::fill_n(words, length, static_cast<Word>(PoisonBits(type)));
      } else {
        PoisonEach(type, words, taints + at, length);
      }
    }
  });
  return highest;
}

void FillWithPoison(Buffer& buffer, int64_t offset, int64_t count, int threads) {
  const int bytes = buffer.element_bytes();
  for (int64_t i = offset; i < offset + std::min<int64_t>(count, kPoisonPeriod); ++i)
    WriteWord(bytes, buffer.data, i, PoisonAt(buffer.spec->type, i));
  RepeatStart(buffer.data + offset * bytes, int64_t{kPoisonPeriod} * bytes, count * bytes, threads);
}

void PoisonTainted(Buffer& buffer) {
  if (buffer.shadow.AllDefined()) return;
  NotePoison();
  const ElementType type = buffer.spec->type;
  const int bytes = buffer.element_bytes();
  buffer.shadow.ForEachUndefined([&](int64_t offset, int64_t count, Taint taint) {
    if (IsGuess(taint)) return;
    if ((taint & NibblesOf(type)) == NibblesOf(type))
      return FillWithPoison(buffer, offset, count, 1);
    for (int64_t i = offset; i < offset + count; ++i)
      WriteWord(bytes, buffer.data, i, Poisoned(type, ReadWord(bytes, buffer.data, i), taint, 0));
  });
}

}  // namespace smalti::interp
