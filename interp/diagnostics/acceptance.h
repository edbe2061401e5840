// Findings that the user knows of and has accepted, with a reason.
//
//   KIND at FILE:LINE: REASON      as an option; FILE is the end of a path
//   KIND in KERNEL: REASON         as an option; KERNEL may hold the wildcards * and ?
//   smalti: accept KIND: REASON    in a comment on, or alone just above, a line of the finding
#ifndef SMALTI_INTERP_DIAGNOSTICS_ACCEPTANCE_H_
#define SMALTI_INTERP_DIAGNOSTICS_ACCEPTANCE_H_

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "interp/base/options.h"
#include "interp/diagnostics/finding.h"

namespace smalti::interp {

// After the others the kernel cannot run on, so there is nothing to accept.
bool CanBeAccepted(FindingKind kind);

absl::StatusOr<Acceptance> ParseAcceptance(std::string_view text);

// The reason, if the finding is accepted. Otherwise notes on it any comment that came close.
std::optional<std::string> ReasonToAccept(Finding& finding, std::span<const Acceptance> accepted);

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_DIAGNOSTICS_ACCEPTANCE_H_
