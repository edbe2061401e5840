#include "interp/timing/torus.h"

#include <cstdlib>

namespace smalti::interp {

int64_t Torus::Coordinate(int32_t device, int axis) const {
  const int64_t at = kAxes * (int64_t{device} + 1) + axis;
  if (at < std::ssize(numbers_)) return numbers_[at];
  return axis == 0 ? device : 0;
}

Torus::Route Torus::Between(int32_t from, int32_t to) const {
  Route route;
  for (int axis = 0; axis < kAxes; ++axis) {
    int64_t distance = Coordinate(to, axis) - Coordinate(from, axis);
    const int64_t ring = numbers_.empty() ? 0 : numbers_[axis];
    if (ring != 0 && 2 * std::abs(distance) > ring) distance += distance > 0 ? -ring : ring;
    if (distance == 0) continue;
    route.last_link = 2 * axis + (distance < 0 ? 1 : 0);
    if (route.hops == 0) route.first_link = route.last_link;
    route.hops += std::abs(distance);
  }
  return route;
}

}  // namespace smalti::interp
