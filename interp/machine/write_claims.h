// The elements of arrays that speculative cores have written by DMA. No element may be claimed
// twice, so the order of the cores cannot matter.
#ifndef SMALTI_INTERP_MACHINE_WRITE_CLAIMS_H_
#define SMALTI_INTERP_MACHINE_WRITE_CLAIMS_H_

#include <cstddef>
#include <cstdint>
#include <mutex>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "interp/memory/buffer.h"
#include "interp/memory/place.h"
#include "interp/memory/runs.h"

namespace smalti::interp {

class WriteClaims {
 public:
  // `array` is the device's own buffer, not a speculative core's. If it `has_contents`, only
  // elements that repeat its first few can be claimed, as those of zeros and of `lax.empty` do.
  // That is all that `Undo` then needs to know.
  void Add(Buffer& array, bool has_contents);
  bool empty() const { return arrays_.empty(); }
  bool Covers(const BufferSpec& spec) const { return arrays_.contains(&spec); }

  // These are for an array that is covered, and for any thread.
  bool HasContents(const BufferSpec& spec) const { return !arrays_.at(&spec).pattern.empty(); }
  // Whether the region may be written.
  bool Claim(const BufferSpec& spec, const Region& region);

  // Marks what has been written as defined.
  void Commit();
  void Undo();

 private:
  static constexpr int64_t kShardElements = 1 << 15;

  // Some of an array's elements, with a lock of their own.
  struct Shard {
    std::mutex mutex;
    std::vector<uint64_t> bits;  // Set for those that are claimed. Empty if none are, or all.
    int64_t claimed = 0;
  };

  struct Array {
    Buffer* buffer;
    std::vector<std::byte> pattern;  // Whole periods. Empty if its contents do not matter.
    std::vector<Shard> shards;
  };

  // The run lies within one shard.
  static bool ClaimRun(Array& array, DenseRun run);
  static void ForEachClaimed(const Array& array, absl::FunctionRef<void(DenseRun)> visit);
  // Calls `visit(memory, pattern, bytes)` for pieces that make up the run.
  template <typename Visit>
  static void ForEachPiece(const Array& array, DenseRun run, Visit visit);

  absl::flat_hash_map<const BufferSpec*, Array> arrays_;
};

// The latest claims of one part of the grid, which it may write again.
class OwnClaims {
 public:
  // Whether the place may be written.
  bool Claim(WriteClaims& claims, const Place& place);
  // Whether anything had written the place that was claimed last.
  bool last_has_contents() const { return last_has_contents_; }

 private:
  // Kernels pad a batch of DMAs by repeating its last one.
  static constexpr size_t kMost = 32;

  std::vector<std::pair<Buffer*, Region>> latest_;
  size_t made_ = 0;
  bool last_has_contents_ = false;
};

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_MACHINE_WRITE_CLAIMS_H_
