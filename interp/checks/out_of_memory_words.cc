#include "interp/checks/out_of_memory_words.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"

namespace smalti::interp {

namespace {

std::string XlaBytes(int64_t bytes) {
  if (bytes >= 1 << 30) return absl::StrFormat("%.2fG", static_cast<double>(bytes) / (1 << 30));
  if (bytes >= 1 << 20) return absl::StrFormat("%.2fM", static_cast<double>(bytes) / (1 << 20));
  if (bytes >= 1 << 10) return absl::StrFormat("%.1fK", static_cast<double>(bytes) / (1 << 10));
  return absl::StrCat(bytes, "B");
}

std::string XlaShape(const BufferSpec& buffer) {
  std::string type(NameOf(buffer.type));
  if (type[0] == 'i') type[0] = 's';  // The dialect does not say which are unsigned.
  return absl::StrCat(type, "[", absl::StrJoin(buffer.shape, ","), "]");
}

}  // namespace

std::string OutOfMemoryWords(Space space, int64_t needed, int64_t limit, int64_t capacity) {
  const char* name = space == Space::kSmem ? "smem" : "vmem";
  if (needed > capacity) {
    return absl::StrFormat(
        "Ran out of memory in memory space %s. Used %s of %s %s. Exceeded %s capacity by %s.", name,
        XlaBytes(needed), XlaBytes(capacity), name, name, XlaBytes(needed - capacity));
  }
  return absl::StrFormat(
      "E1001: CompileTimeScopedVmemOom: Ran out of memory in memory space vmem while allocating on "
      "stack. Scoped allocation with size %s and limit %s exceeded scoped vmem limit by %s.",
      XlaBytes(needed), XlaBytes(limit), XlaBytes(needed - limit));
}

std::string WindowAllocationWords(const Program& program, const std::vector<BufferUse>& uses) {
  // The compiler does not count the grid's bounds among the inputs.
  const int64_t bounds =
      std::ranges::count_if(program.grid, [](const GridAxis& axis) { return !axis.size; });
  std::string words;
  for (const WindowPlan& window : program.windows) {
    const auto use = std::ranges::find(uses, &window.spec, &BufferUse::buffer);
    if (use == uses.end() || window.spec.role == Role::kPrefetch) continue;
    const ArrayPlan& array = program.arrays[window.array];
    const char* role = window.output() ? "output" : "input";
    absl::StrAppendFormat(
        &words,
        "\n%s window allocation for operator %s %d. The window shape is %s, while the full shape "
        "is %s. This allocation %s.",
        role, role, window.output() ? array.result.value_or(0) : array.operand.value_or(0) - bounds,
        XlaShape(window.spec), XlaShape(array.spec),
        use->copies == 1 ? "is single buffered"
                         : absl::StrCat("has ", use->copies, " buffering levels"));
  }
  return words;
}

}  // namespace smalti::interp
