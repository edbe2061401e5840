#include "interp/timing/channel.h"

#include <algorithm>

namespace smalti::interp {

double Channel::Book(double earliest, double seconds) {
  busy_seconds_ += seconds;
  const auto first = std::ranges::lower_bound(booked_, earliest, {}, &Interval::end);
  Interval joined{earliest, earliest};
  double end = earliest;
  auto next = first;
  for (;; ++next) {
    end = joined.end + seconds;
    if (next == booked_.end() || end < next->begin) {
      joined.end = end;
      break;
    }
    seconds -= std::max(next->begin - joined.end, 0.0);
    joined = {std::min(joined.begin, next->begin), next->end};
    if (end == next->begin) {
      ++next;
      break;
    }
  }
  booked_.insert(booked_.erase(first, next), joined);
  return end;
}

void Channel::ForgetBefore(double time) {
  // Erasing seldom keeps the cost of each transfer constant.
  constexpr size_t kLeastWorthErasing = 64;
  if (booked_.size() < kLeastWorthErasing) return;
  booked_.erase(booked_.begin(), std::ranges::lower_bound(booked_, time, {}, &Interval::end));
}

}  // namespace smalti::interp
