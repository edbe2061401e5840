// Findings that the user knows of and has accepted, with a reason.
//
//   KIND at FILE:LINE: REASON      as an option; FILE is the end of a path
//   KIND in KERNEL: REASON         as an option; KERNEL may hold the wildcards * and ?
//   smalti: accept KIND: REASON    in a comment on, or alone just above, a line of the finding
#ifndef SMALTI_INTERP_ACCEPTANCE_H_
#define SMALTI_INTERP_ACCEPTANCE_H_

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "interp/finding.h"

namespace smalti::interp {

struct Acceptance {
  FindingKind kind;
  std::string kernel{};  // Empty if there is a line.
  LinePattern line{};
  std::string reason{};
};

absl::StatusOr<Acceptance> ParseAcceptance(std::string_view text);

// The reason, if the finding is accepted. Otherwise notes on it any comment that came close.
std::optional<std::string> ReasonToAccept(Finding& finding, std::span<const Acceptance> accepted);

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_ACCEPTANCE_H_
