#include "interp/diagnostics/refusal.h"

#include "absl/strings/str_cat.h"

namespace smalti::interp {

Finding Refusal::WithAdvice() const {
  if (index_values == nullptr) return finding;
  const std::string name = index_name.empty() ? "the index" : absl::StrCat("`", index_name, "`");
  const std::string promise =
      absl::StrCat("`pl.multiple_of(", index_name.empty() ? "index" : index_name, ", ",
                   index_values->multiple(), ")`");
  Finding advised = finding;
  if (index_values->empty()) {
    advised.help = absl::StrCat("if ", name, " is always a multiple of ", index_values->multiple(),
                                ", wrap it in ", promise, "; otherwise ", finding.help);
  } else if (const int32_t value = index_values->counterexample(); value != 0) {
    advised.help = absl::StrCat(name, " was ", value, " in this run, so ", promise,
                                " would be untrue; ", finding.help);
  } else {
    advised.help = absl::StrCat("wrap ", name, " in ", promise,
                                "; every value that it took in this run was one");
  }
  return advised;
}

}  // namespace smalti::interp
