#include "interp/runtime/host_memory.h"

#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "interp/machine/program.h"
#include "interp/machine/wording.h"

#ifdef __linux__
#include <sys/sysinfo.h>
#endif

namespace smalti::interp {

namespace {

struct Need {
  const BufferSpec* buffer;  // Null for the vectors.
  int64_t bytes;
};

int64_t CoresOf(const Program& program) {
  int64_t cores = 1;
  for (const GridAxis& axis : program.grid)
    cores *= axis.by_core || axis.by_subcore ? *axis.size : 1;
  return cores;
}

std::vector<Need> NeedsOf(const Program& program) {
  const int64_t cores = CoresOf(program);
  std::vector<Need> needs = {{nullptr, program.most_vector_bytes}};
  const auto add = [&](const BufferSpec& buffer, int64_t copies) {
    needs.push_back({&buffer, Product(buffer.shape) * StoredBytes(buffer.type) * copies});
  };
  for (const ArrayPlan& array : program.arrays) add(array.spec, 1);
  for (const WindowPlan& window : program.windows) add(window.spec, cores);
  std::vector<int> largest_scope;
  const auto size_of = [&](const std::vector<int>& scope) {
    int64_t elements = 0;
    for (const int local : scope) elements += Product(program.locals[local].spec.shape);
    return elements;
  };
  if (!program.scoped_sets.empty())
    largest_scope = std::ranges::max(program.scoped_sets, {}, size_of);
  for (int local = 0; local < std::ssize(program.locals); ++local) {
    const BufferSpec& buffer = program.locals[local].spec;
    const bool exists =
        buffer.role != Role::kScoped || std::ranges::count(largest_scope, local) > 0;
    if (exists && buffer.written) add(buffer, buffer.space == Space::kVmemShared ? 1 : cores);
  }
  return needs;
}

}  // namespace

int64_t UsableMemoryBytes() {
  static const int64_t kBytes = [] {
    int64_t bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
#ifdef __linux__
    for (const char* file :
         {"/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"}) {
      if (int64_t limit = 0; std::ifstream(file) >> limit) bytes = std::min(bytes, limit);
    }
    if (struct sysinfo info{}; sysinfo(&info) == 0) bytes += info.totalswap * info.mem_unit;
#endif
    return bytes;
  }();
  return kBytes;
}

std::optional<Finding> RefuseIfTooLarge(const Program& program, int64_t usable_bytes) {
  std::vector<Need> needs = NeedsOf(program);
  int64_t total = 0;
  for (const Need& need : needs) total += need.bytes;
  if (total <= usable_bytes) return std::nullopt;
  Finding finding{
      .kernel = program.signature.name,
      .message = absl::StrCat("Smalti cannot run a call that needs ", DescribeBytes(total),
                              " on a machine that has ", DescribeBytes(usable_bytes)),
      .help = "use smaller arrays, or a machine with more memory"};
  std::ranges::sort(needs, {}, [](const Need& need) {
    return std::pair(-need.bytes, need.buffer != nullptr ? need.buffer->name : "");
  });
  constexpr size_t kMostListed = 4;
  for (const Need& need : std::span(needs).first(std::min(needs.size(), kMostListed))) {
    if (need.bytes < total / 100) break;
    finding.context.push_back(absl::StrCat(DescribeBytes(need.bytes), ": ",
                                           need.buffer != nullptr
                                               ? DescribeBuffer(*need.buffer)
                                               : "the vectors that are live at one time"));
  }
  if (!program.sites[kCallSite].empty())
    finding.labels.push_back({program.sites[kCallSite][0], "the kernel is called here"});
  return finding;
}

}  // namespace smalti::interp
