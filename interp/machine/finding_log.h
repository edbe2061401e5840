// One run's findings. Those of one kind at the same lines are merged, so its size is bounded by the
// kernel's text, not by its running time.
#ifndef SMALTI_INTERP_MACHINE_FINDING_LOG_H_
#define SMALTI_INTERP_MACHINE_FINDING_LOG_H_

#include <cstdint>
#include <deque>
#include <tuple>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "interp/diagnostics/finding.h"
#include "interp/memory/buffer.h"

namespace smalti::interp {

class Core;

// What makes two findings the same one.
struct FindingKey {
  FindingKind kind;
  SiteId site;
  SiteId other_site = kCallSite;
  const void* subject = nullptr;
  bool is_unfilled_output = false;  // All of a call's are reported as one.

  bool operator==(const FindingKey&) const = default;
};

class FindingLog {
 public:
  struct Entry {
    FindingKey key;
    Finding finding;
    ProgramPoint last_step;
    ProgramPoint first_repeat;
    int64_t repeats = 0;  // At other grid points.
    bool is_withheld = true;
  };

  using Entries = std::deque<Entry>;

  explicit FindingLog(Core& core) : core_(core) {}

  // `word` is called only the first time. Returns the new finding, which may still be added to.
  Finding* Add(const FindingKey& key, absl::FunctionRef<void(Finding&)> word);
  // Likewise for a fault that ends the kernel, unless the user has accepted it or wants to go on.
  // Returns whether it is new and not accepted.
  bool AddFatal(const FindingKey& key, absl::FunctionRef<void(Finding&)> word);

  // Likewise, but the finding is dropped unless it is released.
  Finding* AddWithheld(const FindingKey& key, absl::FunctionRef<void(Finding&)> word);
  Finding& Release(const FindingKey& key);
  // For what no check can be turned off for. Halts the core.
  void Unsupported(std::string_view what);

  std::vector<Finding> Take();
  // From a speculative core to the one whose steps it has run.
  Entries TakeEntries();
  void Append(Entries entries);

 private:
  void MergeUnfilledOutputs();
  Entry*& EntryFor(const FindingKey& key) {
    return index_[{key.kind, key.site, key.other_site, key.subject}];
  }

  Core& core_;
  Entries entries_;
  absl::flat_hash_map<std::tuple<FindingKind, SiteId, SiteId, const void*>, Entry*> index_;
};

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_MACHINE_FINDING_LOG_H_
