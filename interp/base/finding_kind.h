// The kinds of finding, which also name the checks.
#ifndef SMALTI_INTERP_BASE_FINDING_KIND_H_
#define SMALTI_INTERP_BASE_FINDING_KIND_H_

#include <bitset>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "absl/status/statusor.h"

namespace smalti::interp {

enum class FindingKind : uint8_t {
  kOutOfBounds,
  kUninitialized,
  kRace,
  kDeadlock,
  kSemaphoreLeak,
  kOutputRevisit,
  kFalseAssumption,
  kMemoryLimit,
  kTargetRefusal,
  kAssertion,
  kNan,
  kTimeout,
  kHostLost,
  kNoKernels,
  kUnsupported,
  kInputWrite,
  kDroppedCallback,
  kCount,
};

// The spellings of reports and of the command line, such as "out-of-bounds".
std::string_view NameOf(FindingKind kind);
// In any letter case.
std::optional<FindingKind> FindingKindNamed(std::string_view name);

// Indexed by FindingKind. What stops a kernel for good, as `deadlock` does, is reported whatever it
// holds.
using CheckSet = std::bitset<static_cast<size_t>(FindingKind::kCount)>;
CheckSet DefaultChecks();

inline bool Has(const CheckSet& checks, FindingKind kind) {
  return checks.test(static_cast<size_t>(kind));
}

// The value of `--checks`: kinds, `all` or `none`, with commas between them.
absl::StatusOr<CheckSet> ParseChecks(std::string_view text);

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_BASE_FINDING_KIND_H_
