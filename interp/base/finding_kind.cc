#include "interp/base/finding_kind.h"

#include <algorithm>
#include <array>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"

namespace smalti::interp {

namespace {

constexpr auto kKindNames = std::to_array<std::string_view>(
    {"out-of-bounds", "uninitialized", "race", "deadlock", "semaphore-leak", "output-revisit",
     "false-assumption", "memory-limit", "target-refusal", "assertion", "nan", "timeout",
     "host-lost", "no-kernels", "unsupported", "input-write", "dropped-callback"});
static_assert(kKindNames.size() == static_cast<size_t>(FindingKind::kCount));

std::string Letters(std::string_view name) {
  std::string letters = absl::AsciiStrToLower(std::string(name));
  std::erase_if(letters, [](char c) { return c == '-' || c == '_' || absl::ascii_isspace(c); });
  return letters;
}

}  // namespace

std::string_view NameOf(FindingKind kind) { return kKindNames[static_cast<size_t>(kind)]; }

std::optional<FindingKind> FindingKindNamed(std::string_view name) {
  const auto found = std::ranges::find(kKindNames, Letters(name), Letters);
  if (found == kKindNames.end()) return std::nullopt;
  return static_cast<FindingKind>(found - kKindNames.begin());
}

CheckSet DefaultChecks() { return CheckSet().set().reset(static_cast<size_t>(FindingKind::kNan)); }

absl::StatusOr<CheckSet> ParseChecks(std::string_view text) {
  CheckSet checks;
  for (const absl::string_view item :
       absl::StrSplit(absl::string_view(text.data(), text.size()), ',')) {
    const std::string word(absl::StripAsciiWhitespace(item));
    if (const std::optional<FindingKind> kind = FindingKindNamed(word)) {
      checks.set(static_cast<size_t>(*kind));
    } else if (absl::EqualsIgnoreCase(word, "all")) {
      checks |= DefaultChecks();
    } else if (!absl::EqualsIgnoreCase(word, "none")) {
      return absl::InvalidArgumentError(
          absl::StrCat("there is no check called '", word, "'; choose from all, none, ",
                       absl::StrJoin(kKindNames, ", ", absl::StreamFormatter())));
    }
  }
  return checks;
}

}  // namespace smalti::interp
