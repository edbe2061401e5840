#include "interp/memory/region.h"

#include <algorithm>

#include "interp/memory/strided.h"

namespace smalti::interp {

namespace {

// The region's runs of adjacent elements, in order.
class Runs {
 public:
  explicit Runs(const Region& region) : region_(region), begin_(region.offset) {
    Collapse(region_.shape, {&region_.strides, 1}, 1);
    if (region_.strides.back() == 1) {
      length_ = region_.shape.pop_back();
      region_.strides.pop_back();
    }
    index_ = Dims::Filled(region_.shape.size(), 0);
  }

  int64_t begin() const { return begin_; }
  int64_t end() const { return begin_ + length_; }
  bool Next() {
    const bool more = Advance(index_, region_.shape);
    begin_ = region_.offset + OffsetOf(index_, region_.strides);
    return more;
  }

 private:
  Region region_;
  Dims index_;
  int64_t begin_;
  int64_t length_ = 1;
};

// A range that holds every offset of the region, modulo `modulus`.
Hull Residues(const Region& region, int64_t modulus) {
  const int64_t first = region.offset % modulus;
  int64_t last = first;
  for (int axis = 0; axis < region.shape.size(); ++axis) {
    const int64_t stride = region.strides[axis];
    if (stride != modulus)
      last += (region.shape[axis] - 1) * (stride < modulus ? stride : stride % modulus);
  }
  return last < modulus ? Hull{first, last} : Hull{0, modulus - 1};
}

// Tells tiles that lie side by side apart without walking their rows.
bool ApartWithinRows(const Region& a, const Region& b) {
  return std::ranges::any_of(a.strides, [&](int64_t stride) {
    return stride > 1 && !Residues(a, stride).Meets(Residues(b, stride));
  });
}

}  // namespace

Bounds::Bounds(const Region& region) : offsets{region.offset, region.last()} {
  const int rank = region.shape.size();
  if (rank < 2 || offsets.last - offsets.first < Product(region.shape)) return;
  pitch = std::max<int64_t>(region.strides[rank - 2], 1);
  columns = Residues(region, pitch);
}

std::optional<Hull> FindOverlap(const Region& a, const Region& b) {
  const Hull common{std::max(a.offset, b.offset), std::min(a.last(), b.last())};
  if (common.last < common.first || a.empty() || b.empty()) return std::nullopt;
  if (a == b || (a.contiguous() && b.contiguous())) return common;
  if (ApartWithinRows(a, b) || ApartWithinRows(b, a)) return std::nullopt;
  std::optional<Hull> overlap;
  Runs in_a(a);
  Runs in_b(b);
  do {
    const int64_t begin = std::max(in_a.begin(), in_b.begin());
    const int64_t end = std::min(in_a.end(), in_b.end());
    if (begin < end) overlap = Hull{overlap ? overlap->first : begin, end - 1};
  } while (in_a.end() <= in_b.end() ? in_a.Next() : in_b.Next());
  return overlap;
}

}  // namespace smalti::interp
