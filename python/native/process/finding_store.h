// The process's record of findings and kernel calls. Every function may be called from any thread.
#ifndef SMALTI_PYTHON_NATIVE_PROCESS_FINDING_STORE_H_
#define SMALTI_PYTHON_NATIVE_PROCESS_FINDING_STORE_H_

#include <atomic>
#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "interp/diagnostics/finding.h"

namespace smalti::python {

// Where a finding arose.
struct FindingSource {
  std::string tpu;
  int32_t device = 0;
};

// How an error reaches the program.
enum class Delivery : uint8_t {
  kRaised,    // The caller raises it at once.
  kFailed,    // The call fails, and the program sees that if it reads a result.
  kDeferred,  // The call must not fail, so it waits for TakeDeferred.
};

struct Entry {
  interp::Finding finding;
  FindingSource source;
  bool unseen = false;      // An error that no exception has carried to the program yet.
  bool was_raised = false;  // An exception has carried this error, or a repeat of it.
};

struct KernelCalls {
  std::string name;
  std::string tpu;
  int64_t calls = 0;
};

// The message of the exception that carries the errors among `findings`; empty if there is none.
std::string ErrorText(std::span<const interp::Finding> findings);

class FindingStore {
 public:
  // Never destroyed, since XLA's threads may outlive static destructors.
  static FindingStore& Get();

  // Repeats of a finding are merged. Returns whether this one is new.
  bool Add(const interp::Finding& finding, const FindingSource& source, Delivery delivery);
  // These are kept apart: they neither raise nor count.
  void AddAccepted(const interp::Finding& finding, const FindingSource& source);
  // Returns whether these are the kernel's first.
  bool CountCalls(const std::string& kernel, std::string_view tpu, int64_t calls = 1);

  // In a child process, every finding and call also waits for TakeNews, repeats too.
  struct News {
    std::vector<Entry> entries;
    std::vector<KernelCalls> kernels;
  };
  void SetForwards(bool forwards);
  bool forwards() const { return forwards_; }
  News TakeNews();

  // Returns the errors that an exception's message carries, and counts them as seen.
  std::vector<Entry> MarkSeen(std::string_view message);
  // Returns the ErrorText of the deferred errors, and counts them as seen.
  std::string TakeDeferred();

  std::vector<Entry> Entries() const;
  std::vector<Entry> Accepted() const;
  std::vector<KernelCalls> Kernels() const;
  // With repeats. Clear does not reset it.
  int64_t RacesFound() const { return races_found_; }
  // The next repeat of each warning counts as new.
  void ShowWarningsAgain();
  void Clear();

 private:
  struct Record {
    Entry entry;
    std::set<std::string> texts{};  // The wordings in which its repeats were raised.
    std::optional<interp::Finding> deferred{};
    bool is_due = false;  // To be shown again.
  };

  std::atomic<int64_t> races_found_ = 0;
  std::atomic<bool> forwards_ = false;
  mutable std::mutex mutex_;
  News news_;
  std::vector<Record> records_;
  absl::flat_hash_map<std::string, size_t> index_by_identity_;
  std::map<std::string, Entry> accepted_;  // By identity.
  std::map<std::pair<std::string, std::string>, int64_t> calls_;
};

}  // namespace smalti::python

#endif  // SMALTI_PYTHON_NATIVE_PROCESS_FINDING_STORE_H_
