// Where a computation's devices lie in their slice, and the routes between them.
#ifndef SMALTI_INTERP_TIMING_TORUS_H_
#define SMALTI_INTERP_TIMING_TORUS_H_

#include <cstdint>
#include <span>
#include <vector>

namespace smalti::interp {

class Torus {
 public:
  static constexpr int kAxes = 3;
  // One each way along each axis, and the last between the devices of one chip.
  static constexpr int kLinks = 2 * kAxes + 1;

  // A route goes along x, then y, then z, the shorter way round.
  struct Route {
    int first_link = kLinks - 1;
    int last_link = kLinks - 1;
    int64_t hops = 0;
  };

  // First the length of each axis's ring, or 0 if its ends are not joined. Then the coordinates of
  // each device's chip, in the mesh's order. Without any, the devices lie along one line.
  explicit Torus(std::span<const int64_t> numbers = {})
      : numbers_(numbers.begin(), numbers.end()) {}

  Route Between(int32_t from, int32_t to) const;

 private:
  int64_t Coordinate(int32_t device, int axis) const;

  std::vector<int64_t> numbers_;
};

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_TIMING_TORUS_H_
