// What a built-in rule says that the TPU compiler would refuse.
#ifndef SMALTI_INTERP_DIAGNOSTICS_REFUSAL_H_
#define SMALTI_INTERP_DIAGNOSTICS_REFUSAL_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "interp/diagnostics/finding.h"

namespace smalti::interp {

// What an index was whenever the kernel ran. Any thread may add to it.
class IndexValues {
 public:
  explicit IndexValues(int32_t multiple) : multiple_(multiple) {}

  void Add(int32_t value) {
    any_ = true;
    if (int32_t none = 0; value % multiple_ != 0)
      counterexample_.compare_exchange_strong(none, value);
  }

  int32_t multiple() const { return multiple_; }
  bool empty() const { return !any_; }
  // The first that was no multiple, or 0.
  int32_t counterexample() const { return counterexample_; }

 private:
  int32_t multiple_;
  std::atomic<bool> any_ = false;
  std::atomic<int32_t> counterexample_ = 0;
};

struct Refusal {
  Finding finding;
  std::string rule{};
  bool cites_op = false;  // As in rules::Rule.
  std::string words{};    // The compiler's own, if the finding does not have them.
  // If a promise about an index would satisfy the compiler: its name, which may be empty.
  std::string index_name{};
  std::shared_ptr<IndexValues> index_values{};

  // The finding, whose help goes by what the index has been so far.
  Finding WithAdvice() const;
};

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_DIAGNOSTICS_REFUSAL_H_
