// What Smalti has to say about a kernel, as data and as text.
#ifndef SMALTI_INTERP_FINDING_H_
#define SMALTI_INTERP_FINDING_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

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
  kCount,
};

enum class Severity : uint8_t { kWarning, kError };

// The spellings of reports and of the command line, such as "out-of-bounds".
std::string_view NameOf(FindingKind kind);
// In any letter case.
std::optional<FindingKind> FindingKindNamed(std::string_view name);

// Lines and columns count from 1. `end_column` is one past the end, or 0 if it is unknown or on a
// later line.
struct SourceLocation {
  std::string file;
  int line = 0;
  int column = 0;
  int end_column = 0;

  bool operator==(const SourceLocation&) const = default;
};

// FILE:LINE as a user types it. FILE is a whole path, or its last components.
struct LinePattern {
  std::string file;
  int line = 0;

  static std::optional<LinePattern> Parse(std::string_view text);
  bool Matches(const SourceLocation& location) const;
};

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
};

// A line of a file, without its line end.
std::optional<std::string> SourceLine(const std::string& file, int line);

// The finding as the terminal shows it, with source lines where their files can be read.
std::string Render(const Finding& finding, bool color);

// One label as Render shows it: its place and text, then its line of source.
std::string Render(const Label& label, bool color);

Finding WordOutOfMemory(std::string kernel);

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_FINDING_H_
