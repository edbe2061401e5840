// Shows on a terminal how far a slow kernel has got.
#ifndef SMALTI_PYTHON_NATIVE_PROCESS_PROGRESS_BAR_H_
#define SMALTI_PYTHON_NATIVE_PROCESS_PROGRESS_BAR_H_

#include <chrono>
#include <string>
#include <string_view>

#include "interp/runtime/run.h"

namespace smalti::python {

// Lives for as long as one kernel call. Of several at once, the oldest is shown.
class ProgressBar {
 public:
  explicit ProgressBar(std::string_view kernel);
  ~ProgressBar();
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;

  // Null if standard error is no terminal.
  interp::Progress* progress() { return watched_ ? &progress_ : nullptr; }

  // Makes way for other output, until the next redraw.
  static void Erase();

 private:
  [[noreturn]] static void Watch();
  std::string Line(std::chrono::seconds elapsed) const;

  std::string_view kernel_;
  bool watched_;
  std::chrono::steady_clock::time_point began_ = std::chrono::steady_clock::now();
  interp::Progress progress_;
};

}  // namespace smalti::python

#endif  // SMALTI_PYTHON_NATIVE_PROCESS_PROGRESS_BAR_H_
