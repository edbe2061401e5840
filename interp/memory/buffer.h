// A kernel's memory: arrays, windows, scratch and semaphores.
#ifndef SMALTI_INTERP_MEMORY_BUFFER_H_
#define SMALTI_INTERP_MEMORY_BUFFER_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "interp/base/dims.h"
#include "interp/base/element_type.h"
#include "interp/base/program_point.h"
#include "interp/memory/region.h"
#include "interp/memory/semaphore.h"
#include "interp/memory/shadow.h"
#include "interp/memory/storage.h"

namespace smalti::interp {

enum class Space : uint8_t { kHbm, kVmem, kSmem, kCmem, kVmemShared, kSemaphore };
enum class Role : uint8_t { kPrefetch, kInput, kOutput, kScratch, kScoped, kBarrier };

// For the windows of a pipeline within the kernel, and the semaphores of their DMAs.
enum class PipelineRole : uint8_t { kNone, kInput, kOutput };

struct BufferSpec {
  std::string name;
  Role role = Role::kScratch;
  Space space = Space::kVmem;
  ElementType type = ElementType::kI32;
  Dims shape;
  SiteId site = kCallSite;
  bool counts_bytes = false;  // A DMA semaphore.
  bool written = false;       // The kernel has a store or DMA to it.
  bool read = false;          // The kernel has a load or DMA from it.
  bool viewed = false;        // Something other than a plain load or store uses it.
  bool kept = false;          // It is used in a way that a compiler cannot replace with registers.
  bool forwarded = false;     // It is read only where it was just written, so a compiler drops it.
  bool remotely_accessible =
      false;               // Another core's DMAs or signals may reach it, throughout the call.
  bool annotated = false;  // A view of it has `no_store` or `no_hazard_no_deps`.
  bool stored_in_independent_loop = false;
  bool shape_only = false;  // It has no memory: in a dry run, its contents decide nothing.
  PipelineRole pipeline = PipelineRole::kNone;
  bool has_slots = false;  // Its first axis counts copies of a window, and the author sees one.
};

struct Buffer {
  const BufferSpec* spec = nullptr;
  int64_t size = 0;
  std::byte* data = nullptr;
  Storage storage;
  // A window that is never viewed may lie in its array instead of in a dense copy. Then these are
  // its strides in `data`; offsets, the shadow's too, still count as if it were dense.
  Dims array_strides;
  Dims padding;  // How far past each axis an access is harmless. Mostly empty.
  Shadow shadow;
  std::vector<Semaphore> semaphores;
  std::vector<PersistentSemaphores::iterator>
      persistent;  // In place of those, if they outlive the call.
  std::vector<Buffer*>
      overlaid;  // The other groups of its union, which each write makes undefined.
  ProgramPoint last_undefined_write;
  bool lent = false;  // Some loaded values may still point into `data`.
  int watchers = 0;   // Observers that want to hear of each access.
  // Around what DMAs in flight read, and what they write. Only an access there can race with them.
  Hull being_read;
  Hull being_written;

  bool is_watched() const { return watchers > 0 || !being_read.empty() || !being_written.empty(); }
  bool IsWatched(const Hull& offsets, bool writes) const {
    return watchers > 0 || being_written.Meets(offsets) || (writes && being_read.Meets(offsets));
  }

  Semaphore& semaphore(int64_t index) {
    return persistent.empty() ? semaphores[index] : persistent[index]->second;
  }
  // It must be dense.
  void Zero() {
    std::fill_n(data, size * element_bytes(), std::byte{0});
    shadow.Reset(size, 0);
  }
  int element_bytes() const { return StoredBytes(spec->type); }
};

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_MEMORY_BUFFER_H_
