#include "interp/memory/poison.h"

#include <algorithm>
#include <atomic>

#include "interp/memory/strided.h"
#include "interp/simd/kernels.h"

namespace smalti::interp {

namespace {

std::atomic<bool> poison_exists = false;

uint32_t Poisoned(ElementType type, uint32_t bits, Taint taint) {
  const Taint nibbles = NibblesOf(type);
  if ((taint & nibbles) == nibbles) return PoisonBits(type);
  for (int nibble = 0; nibble < 8; ++nibble) {
    if ((taint >> nibble & 1) != 0) bits &= ~(0xFU << 4 * nibble);
  }
  return bits;
}

}  // namespace

void NotePoison() { poison_exists = true; }

bool TaintPoison(Buffer& buffer, absl::FunctionRef<Taint()> guess) {
  const ElementType type = buffer.spec->type;
  if (!poison_exists || !PoisonIsReserved(type)) return false;
  const int bytes = StoredBytes(type);
  const uint32_t poison = PoisonBits(type);
  // Among random bits, or every value of a type, one element may match; two neighbours will not.
  const int64_t trusted_alone = BitsOf(type) == 16 ? 1 : 4096;
  const int64_t least_run = type == ElementType::kF32 || buffer.size <= trusted_alone ? 1 : 2;
  Taint taint = 0;
  for (int64_t begin = 0, end = 0; begin < buffer.size; begin = end) {
    begin += FindPattern(bytes, buffer.data + begin * bytes, buffer.size - begin, poison);
    end = begin;
    while (end < buffer.size && ReadWord(bytes, buffer.data, end) == poison) ++end;
    if (end - begin < least_run) continue;
    if (taint == 0) taint = guess();
    buffer.shadow.Fill(begin, end - begin, taint);
  }
  return !buffer.shadow.AllDefined();
}

void PoisonTainted(ElementType type, std::byte* data, const Taint* taints, int64_t count) {
  const Taint nibbles = NibblesOf(type);
  WithWord(StoredBytes(type), [&]<typename Word>(Word) {
    auto* __restrict words = reinterpret_cast<Word*>(data);
    const auto poison = static_cast<Word>(PoisonBits(type));
    Taint partial = 0;
    for (int64_t i = 0; i < count; ++i) {
      const Taint undefined = WithoutGuess(taints[i]) & nibbles;
      words[i] = undefined == nibbles ? poison : words[i];
      partial |= undefined == nibbles ? 0 : undefined;
    }
    if (partial == 0) return;
    for (int64_t i = 0; i < count; ++i) {
      words[i] = static_cast<Word>(Poisoned(type, words[i], WithoutGuess(taints[i])));
    }
  });
}

void PoisonTainted(Buffer& buffer) {
  if (buffer.shadow.AllDefined()) return;
  NotePoison();
  const ElementType type = buffer.spec->type;
  WithWord(StoredBytes(type), [&]<typename Word>(Word) {
    buffer.shadow.ForEachUndefined([&](int64_t offset, int64_t count, Taint taint) {
      if (IsGuess(taint)) return;
      Word* words = reinterpret_cast<Word*>(buffer.data) + offset;
      std::transform(words, words + count, words,
                     [&](Word bits) { return static_cast<Word>(Poisoned(type, bits, taint)); });
    });
  });
}

}  // namespace smalti::interp
