// Where undefined values come from.
#ifndef SMALTI_INTERP_MACHINE_ORIGINS_H_
#define SMALTI_INTERP_MACHINE_ORIGINS_H_

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "interp/memory/buffer.h"
#include "interp/memory/ref.h"
#include "interp/memory/taint.h"

namespace smalti::interp {

enum class OriginKind : uint8_t {
  kUnwritten,    // Scratch, a scoped buffer or an output, before its first write.
  kPadding,      // The overhang of an edge block.
  kOperand,      // Poison from `lax.empty` or an earlier kernel.
  kMaskedOff,    // Elements that a masked load leaves out.
  kSent,         // What another device's DMA brought.
  kContested,    // An output block that two cores write back.
  kRepeatedRow,  // A row that a scatter writes twice.
  kOverlaid,     // A ref of a union, after a write through another of its groups.
  kUnseeded,     // Random bits with no seed before them.
  kStray,        // A load from outside a buffer.
  kStrayGather,  // A gather from outside a vector.
  kStale,        // What a pipeline's output window holds from an earlier block. Only a guess.
  kNan,          // A NaN that an op has made. This and the next are guesses, and keep their bits.
  kInfinity,
  kRace,  // What two unordered accesses leave in doubt.
};

struct Origin {
  OriginKind kind = OriginKind::kUnwritten;
  const BufferSpec* buffer = nullptr;  // Null if an op made it, whose line is then in `reads`.
  std::vector<ProgramPoint> reads{};   // The first few lines that loaded it.
  std::optional<Overrun> overrun{};

  // False for the one that stands for all that did not fit.
  bool is_known() const { return buffer != nullptr || !reads.empty(); }
  bool is_non_finite() const { return kind == OriginKind::kNan || kind == OriginKind::kInfinity; }
  bool is_stray() const { return kind == OriginKind::kStray || kind == OriginKind::kStrayGather; }
};

class Origins {
 public:
  Taint TaintFor(OriginKind kind, const BufferSpec& buffer);
  // For elements that may be defined after all: see IsGuess.
  Taint GuessFor(OriginKind kind, const BufferSpec& buffer);
  Taint TaintForStray(const BufferSpec& buffer, ProgramPoint load, const Overrun& overrun);
  Taint TaintForStrayGather(ProgramPoint gather, const Overrun& overrun);
  Taint TaintForUnseeded(ProgramPoint draw);
  Taint TaintForNonFinite(bool is_nan, ProgramPoint op);
  // An origin of its own, or 0 if none is left.
  Taint NewRace(bool is_guess);
  void NoteRead(Taint taint, const BufferSpec& buffer, ProgramPoint load);

  // `taint` if it is an error in an output, and otherwise 0.
  static Taint IfError(Taint taint) { return OriginOf(taint) >= kFirstStray ? taint : 0; }
  const Origin& Of(Taint taint) const { return origins_[OriginOf(taint)]; }

 private:
  // Stray loads and races have the high numbers, so that they win when taints merge: they are
  // errors.
  static constexpr int kFirstStray = 160;
  static constexpr int kFirstRace = 224;

  // Finds or adds an origin among the numbers from `first` to `last`.
  template <typename Matches>
  OriginId Find(int first, int last, const Origin& fresh, Matches matches);

  Taint TaintForLine(const Origin& fresh);

  std::array<Origin, 256> origins_;
};

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_MACHINE_ORIGINS_H_
