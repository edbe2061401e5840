#include "python/native/process/coverage_store.h"

#include <mutex>
#include <utility>

#include "interp/machine/core.h"

namespace smalti::python {
namespace {

struct BlockCounts {
  std::mutex mutex;
  std::map<std::string, std::vector<int64_t>> by_digest;
};

BlockCounts& TheBlockCounts() {
  static auto* const counts = new BlockCounts;
  return *counts;
}

}  // namespace

void CountBlocks(std::string_view digest, std::span<const int64_t> counts) {
  if (counts.empty()) return;
  const std::scoped_lock lock(TheBlockCounts().mutex);
  interp::AddBlockCounts(TheBlockCounts().by_digest[std::string(digest)], counts);
}

std::map<std::string, std::vector<int64_t>> TakeBlockCounts() {
  const std::scoped_lock lock(TheBlockCounts().mutex);
  return std::exchange(TheBlockCounts().by_digest, {});
}

}  // namespace smalti::python
