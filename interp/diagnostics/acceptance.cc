#include "interp/diagnostics/acceptance.h"

#include <fnmatch.h>

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace smalti::interp {

namespace {

using Pair = std::pair<absl::string_view, absl::string_view>;

bool Covers(const Acceptance& acceptance, const Finding& finding) {
  if (acceptance.kind != finding.kind) return false;
  if (!acceptance.kernel.empty())
    return fnmatch(acceptance.kernel.c_str(), finding.kernel.c_str(), 0) == 0;
  return std::ranges::any_of(
      finding.labels, [&](const Label& label) { return acceptance.line.Matches(label.location); });
}

// What follows the kind in a comment that accepts it. `alone` asks for a line with nothing else.
std::optional<std::string> CommentFor(FindingKind kind, const std::string& file, int line,
                                      bool alone) {
  const std::string text = SourceLine(file, line).value_or("");
  const size_t marker = text.find("smalti: accept ");
  if (marker == std::string::npos) return std::nullopt;
  absl::string_view before = absl::StripAsciiWhitespace(absl::string_view(text).substr(0, marker));
  if (!absl::ConsumeSuffix(&before, "#") && !absl::ConsumeSuffix(&before, "//"))
    return std::nullopt;
  if (alone && !before.empty()) return std::nullopt;
  absl::string_view rest = absl::string_view(text).substr(marker);
  absl::ConsumePrefix(&rest, "smalti: accept ");
  const auto [name, reason] = Pair(absl::StrSplit(rest, absl::MaxSplits(':', 1)));
  if (FindingKindNamed(std::string(absl::StripAsciiWhitespace(name))) != kind) return std::nullopt;
  return std::string(absl::StripAsciiWhitespace(reason));
}

}  // namespace

bool CanBeAccepted(FindingKind kind) {
  return kind != FindingKind::kDeadlock && kind != FindingKind::kUnsupported &&
         kind != FindingKind::kNoKernels && kind != FindingKind::kTimeout &&
         kind != FindingKind::kHostLost;
}

absl::StatusOr<Acceptance> ParseAcceptance(std::string_view text) {
  const auto refuse = [&](const std::string& why) {
    return absl::InvalidArgumentError(
        absl::StrCat("cannot accept '", std::string(text), "': ", why));
  };
  const auto [what, reason] =
      Pair(absl::StrSplit(absl::string_view(text.data(), text.size()), absl::MaxSplits(": ", 1)));
  const auto [name, where] =
      Pair(absl::StrSplit(absl::StripAsciiWhitespace(what), absl::MaxSplits(' ', 1)));
  absl::string_view place = absl::StripAsciiWhitespace(where);
  const bool at_line = absl::ConsumePrefix(&place, "at ");
  if ((!at_line && !absl::ConsumePrefix(&place, "in ")) ||
      absl::StripAsciiWhitespace(reason).empty()) {
    return refuse("write 'KIND at FILE:LINE: REASON' or 'KIND in KERNEL: REASON'");
  }
  const std::optional<FindingKind> kind = FindingKindNamed(std::string(name));
  if (!kind) return refuse(absl::StrCat("there is no kind of finding called '", name, "'"));
  if (!CanBeAccepted(*kind)) return refuse("findings of that kind cannot be accepted");

  Acceptance acceptance{.kind = *kind, .reason = std::string(absl::StripAsciiWhitespace(reason))};
  const std::string subject(absl::StripAsciiWhitespace(place));
  if (!at_line) {
    acceptance.kernel = subject;
  } else if (const std::optional<LinePattern> line = LinePattern::Parse(subject)) {
    acceptance.line = *line;
  } else {
    return refuse(absl::StrCat("'", subject, "' is not FILE:LINE"));
  }
  return acceptance;
}

std::optional<std::string> ReasonToAccept(Finding& finding, std::span<const Acceptance> accepted) {
  if (!CanBeAccepted(finding.kind)) return std::nullopt;
  for (const Acceptance& acceptance : accepted) {
    if (Covers(acceptance, finding)) return acceptance.reason;
  }
  bool lacks_reason = false;
  for (const Label& label : finding.labels) {
    for (const int above : {0, 1}) {
      auto reason =
          CommentFor(finding.kind, label.location.file, label.location.line - above, above == 1);
      if (reason && !reason->empty()) return reason;
      lacks_reason = lacks_reason || reason.has_value();
    }
  }
  if (lacks_reason)
    finding.notes.emplace_back(
        "the comment that accepts this needs a colon and a reason after the kind");
  return std::nullopt;
}

}  // namespace smalti::interp
