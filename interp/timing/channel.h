// A path for data, whose bandwidth the transfers on it share.
#ifndef SMALTI_INTERP_TIMING_CHANNEL_H_
#define SMALTI_INTERP_TIMING_CHANNEL_H_

#include <vector>

namespace smalti::interp {

// A transfer takes whatever time the earlier ones have left free, so its end is known at once. It
// may be booked after a transfer that starts later, as a window's fetch is.
class Channel {
 public:
  // Returns when a transfer ends that needs the channel for `seconds`, from `earliest` on.
  double Book(double earliest, double seconds);
  // No later transfer starts before `time`.
  void ForgetBefore(double time);
  double busy_seconds() const { return busy_seconds_; }

 private:
  struct Interval {
    double begin;
    double end;
  };

  std::vector<Interval> booked_;  // In order, with gaps between them.
  double busy_seconds_ = 0;
};

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_TIMING_CHANNEL_H_
