// What Smalti has to say about a kernel, as data and as text.
#ifndef SMALTI_INTERP_DIAGNOSTICS_FINDING_H_
#define SMALTI_INTERP_DIAGNOSTICS_FINDING_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "interp/base/finding_kind.h"
#include "interp/base/source_location.h"

namespace smalti::interp {

enum class Severity : uint8_t { kWarning, kError };

// A line of the user's, and the part that it plays in a finding.
struct Label {
  SourceLocation location;
  std::string text;
};

struct Finding {
  FindingKind kind = FindingKind::kUnsupported;
  Severity severity = Severity::kError;
  std::string kernel{};
  std::string message{};               // One line.
  std::vector<std::string> context{};  // What the refs are, and which elements are involved.
  std::vector<Label> labels{};         // The most telling first; the kernel's call site last.
  std::vector<std::string> notes{};    // What a TPU would do, and how often this happened.
  std::string help{};
  std::string accepted_because{};  // Empty unless the user has accepted it.
  int32_t device = -1;             // Negative if it is the device whose call returns it.
  std::optional<std::vector<int64_t>> grid_point{};  // Of the first label that has one.
};

// The finding as the terminal shows it, with source lines where their files can be read.
std::string Render(const Finding& finding, bool color);

// One label as Render shows it: its place and text, then its line of source.
std::string Render(const Label& label, bool color);

// For findings that come with or after an error: what that has left undefined is no news.
void DropUndefinedWarnings(std::vector<Finding>& findings);

Finding WordOutOfMemory(std::string kernel);

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_DIAGNOSTICS_FINDING_H_
