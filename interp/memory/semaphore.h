// A semaphore: its count, and the vector clocks that a wait on it acquires.
#ifndef SMALTI_INTERP_MEMORY_SEMAPHORE_H_
#define SMALTI_INTERP_MEMORY_SEMAPHORE_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "interp/base/program_point.h"
#include "interp/memory/vector_clock.h"

namespace smalti::interp {

// What one signal or DMA has added to a count.
struct Credit {
  int64_t amount = 0;
  std::shared_ptr<const VectorClock> clock{};  // Null if it is the semaphore's own core's.
  ProgramPoint sent{};
  CallId call{};
};

// A wait takes the oldest. The others might not have arrived yet, so it does not happen after them.
class Credits {
 public:
  void Add(Credit credit) {
    if (credit.clock == nullptr && !queue_.empty() && queue_.back().clock == nullptr) {
      queue_.back().amount += credit.amount;
    } else {
      queue_.push_back(std::move(credit));
    }
  }

  // Calls `acquire` with each credit of another core that the amount draws on.
  template <typename Acquire>
  void Take(int64_t amount, Acquire acquire) {
    while (amount > 0 && first_ < queue_.size()) {
      Credit& credit = queue_[first_];
      if (credit.clock != nullptr) acquire(credit);
      const int64_t taken = std::min(amount, credit.amount);
      amount -= taken;
      credit.amount -= taken;
      if (credit.amount == 0) ++first_;
    }
    if (2 * first_ < queue_.size()) return;
    queue_.erase(queue_.begin(), queue_.begin() + std::exchange(first_, 0));
  }

  // For a read of the count, which has seen them all.
  void JoinInto(VectorClock& clock) const {
    for (size_t i = first_; i < queue_.size(); ++i) {
      if (queue_[i].clock != nullptr) clock.Join(*queue_[i].clock);
    }
  }

 private:
  std::vector<Credit> queue_;
  size_t first_ = 0;
};

struct Semaphore {
  int64_t count = 0;
  ProgramPoint last_signal;
  ProgramPoint last_wait;
  // These two are kept only where another core may signal it.
  Credits credits;
  int64_t received = 0;
  // The DMAs that it stood for when a kernel returned it, in the race check's own terms.
  std::shared_ptr<const void> carried;

  void Add(Credit credit) {
    count += credit.amount;
    received += credit.amount;
    last_signal = credit.sent;
    if (credit.amount > 0) return credits.Add(std::move(credit));
    credits.Take(-credit.amount, [](const Credit&) {});
  }
};

// A device's semaphores that outlive a call, by core and key. One that is absent is zero. A barrier
// has a negative key. The key of one that a kernel returns follows from the number that XLA gets.
using PersistentSemaphores = std::map<std::pair<int, int64_t>, Semaphore>;

constexpr int64_t BarrierKey(int64_t collective_id) { return -1 - collective_id; }

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_MEMORY_SEMAPHORE_H_
