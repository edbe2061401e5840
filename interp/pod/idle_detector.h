// XLA does not say whether a device that is in no kernel is on its way to one, waits in a
// collective, or has finished. But if no thread of the process has anything to do, it is not on its
// way.
#ifndef SMALTI_INTERP_POD_IDLE_DETECTOR_H_
#define SMALTI_INTERP_POD_IDLE_DETECTOR_H_

#include <chrono>

namespace smalti::interp {

// Bracket work that uses no processor but may end a wait, such as a host callback that sleeps or
// reads a file. While any is open the process is not idle. For any thread.
void BeginHostWork();
void EndHostWork();

// For use by one thread, whose own work does not count.
class IdleDetector {
 public:
  void Restart();
  // To be called every few milliseconds.
  void Sample();

  double seconds() const;
  // In all, provided that the process is idle now.
  double idle_seconds() const { return is_idle_ ? idle_.count() : 0; }
  // Whether to go on without the devices that are in no kernel.
  bool should_give_up() const;

 private:
  using Seconds = std::chrono::duration<double>;
  using Time = std::chrono::steady_clock::time_point;

  Time began_;
  Time sampled_;
  Time saw_host_work_;
  Seconds others_time_{-1};
  Seconds idle_{0};
  int idle_samples_ = 0;
  bool is_idle_ = false;
};

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_POD_IDLE_DETECTOR_H_
