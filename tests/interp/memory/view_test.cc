// Chains of views that stick out of their buffer, against a model that lists every element.
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <optional>
#include <random>
#include <utility>
#include <vector>

#include "interp/memory/place.h"
#include "interp/memory/ref.h"
#include "interp/memory/strided.h"

namespace smalti::interp {
namespace {

// A view's elements in row-major order. Those outside the buffer are absent.
struct ListedView {
  Dims shape;
  std::vector<std::optional<uint32_t>> elements;

  std::optional<uint32_t> At(const Dims& index) const {
    for (int axis = 0; axis < shape.size(); ++axis) {
      if (index[axis] < 0 || index[axis] >= shape[axis]) return std::nullopt;
    }
    return elements[OffsetOf(index, DenseStrides(shape))];
  }

  template <typename Element>
  void Remake(const Dims& new_shape, Element element) {
    std::vector<std::optional<uint32_t>> made(Product(new_shape));
    for (int64_t i = 0; i < std::ssize(made); ++i) made[i] = element(IndexAt(i, new_shape));
    *this = {new_shape, std::move(made)};
  }
};

class ViewTest : public testing::Test {
 protected:
  int64_t Between(int64_t least, int64_t most) {
    return std::uniform_int_distribution(least, most)(random_);
  }

  void Start() {
    spec_ = {.name = "x", .type = ElementType::kI16, .shape = {}};
    for (int64_t axes = Between(1, 3); axes > 0; --axes) spec_.shape.push_back(2 * Between(1, 3));
    memory_.resize(Product(spec_.shape));
    std::iota(memory_.begin(), memory_.end(), 1000);
    buffer_.spec = &spec_;
    buffer_.size = std::ssize(memory_);
    buffer_.data = reinterpret_cast<std::byte*>(memory_.data());
    ref_.SetWhole(buffer_);
    model_ = {spec_.shape, {memory_.begin(), memory_.end()}};
  }

  // The model does not know what lies between the end of a slice and the end of its source.
  void Slice(bool may_stick_out) {
    Dims starts = Dims::Filled(ref_.rank, 0);
    Dims sizes = model_.shape;
    const int64_t out = may_stick_out ? 2 : 0;
    for (int axis = 0; axis < ref_.rank; ++axis) {
      const int64_t size = sizes[axis];
      if (Between(0, 2) == 0) continue;
      starts[axis] = Between(-out, size - 1);
      sizes[axis] =
          may_stick_out && Between(0, 1) == 0 ? size : Between(1, size + out - starts[axis]);
      ref_.Slice(axis, starts[axis], sizes[axis]);
    }
    model_.Remake(sizes, [&](Dims index) {
      for (int axis = 0; axis < index.size(); ++axis) index[axis] += starts[axis];
      return model_.At(index);
    });
  }

  void Squeeze() {
    Dims kept;
    uint32_t dropped = 0;
    for (int axis = 0; axis < ref_.rank; ++axis) {
      if (model_.shape[axis] == 1) {
        dropped |= 1U << axis;
      } else {
        kept.push_back(model_.shape[axis]);
      }
    }
    ref_.Squeeze(dropped);
    model_.shape = kept;
  }

  bool Reshape() {
    Dims shape;
    int64_t left = Product(model_.shape);
    for (int64_t axes = Between(0, 3); axes > 0; --axes) {
      const int64_t size = std::gcd(left, Between(1, 12));
      shape.push_back(size);
      left /= size;
    }
    if (left > 1) shape.push_back(left);
    model_.shape = shape;
    return ref_.Reshape(shape);
  }

  // From 16 bits to 32 or 8, and from 8 back.
  bool Bitcast() {
    const int rows = ref_.rank - 2;
    if (rows < 0) return true;
    const int bits = BitsOf(ref_.type);
    const bool widens = bits == 8 || (bits == 16 && Between(0, 1) == 0);
    // The model does not know which half of a word was inside.
    if (bits == 32 || (widens && model_.shape[rows] % 2 != 0)) return true;
    Dims shape = model_.shape;
    shape[rows] = widens ? shape[rows] / 2 : shape[rows] * 2;
    model_.Remake(shape, [&](Dims index) -> std::optional<uint32_t> {
      const int64_t row = index[rows];
      index[rows] = widens ? 2 * row : row / 2;
      const std::optional<uint32_t> low = model_.At(index);
      if (!low) return std::nullopt;
      if (!widens) return *low >> (row % 2 * 8) & 0xFF;
      ++index[rows];
      const std::optional<uint32_t> high = model_.At(index);
      return high ? std::optional(*low | *high << bits) : std::nullopt;
    });
    if (!widens) return ref_.Bitcast(ElementType::kI8);
    return ref_.Bitcast(bits == 8 ? ElementType::kI16 : ElementType::kI32);
  }

  // Returns whether strides can describe the view.
  bool MakeView() {
    Start();
    Slice(/*may_stick_out=*/true);
    if (!Reshape()) return false;
    bool is_fresh = true;
    for (int64_t steps = Between(0, 4); steps > 0; --steps) {
      const int64_t kind = Between(0, 3);
      if (kind == 0) Slice(/*may_stick_out=*/std::exchange(is_fresh, false) && ref_.reshaping);
      if (kind == 1) Squeeze();
      if ((kind == 2 && !Reshape()) || (kind == 3 && !Bitcast())) return false;
      is_fresh = is_fresh || kind == 2;
    }
    return true;
  }

  void CheckAnAccess() {
    Dims index;
    Dims shape;
    Dims steps;
    for (const int64_t size : model_.shape) {
      index.push_back(Between(0, size - 1));
      steps.push_back(Between(1, 2));
      shape.push_back(Between(1, (size - index.back() - 1) / steps.back() + 1));
    }
    std::vector<uint32_t> inside;
    for (int64_t i = 0; i < Product(shape); ++i) {
      Dims at = IndexAt(i, shape);
      for (int axis = 0; axis < at.size(); ++axis) at[axis] = index[axis] + at[axis] * steps[axis];
      if (const auto element = model_.At(at)) inside.push_back(*element);
    }
    const Target target = ref_.Locate(index, shape, steps);
    ASSERT_EQ(target.whole, std::ssize(inside) == Product(shape));
    ASSERT_EQ(target.overrun.has_value(), !target.whole);
    const Dims& found = target.place.region.shape;
    std::vector<uint32_t> stored(Product(found));
    auto* data = reinterpret_cast<std::byte*>(stored.data());
    Read(target.place, {.data = data, .strides = DenseStrides(found)});
    std::vector<uint32_t> read(stored.size());
    for (int64_t i = 0; i < std::ssize(read); ++i)
      read[i] = ReadWord(StoredBytes(ref_.type), data, i);
    ASSERT_EQ(read, target.ragged ? std::vector<uint32_t>() : inside);
    ASSERT_FALSE(target.ragged && inside.size() < 2);
    const Region touched = Footprint(target.place);
    ASSERT_TRUE(touched.empty() || (touched.offset >= 0 && touched.last() < buffer_.size));
    ragged_ += target.ragged ? 1 : 0;
  }

  std::mt19937 random_{1};
  BufferSpec spec_;
  std::vector<uint16_t> memory_;
  Buffer buffer_;
  Ref ref_;
  ListedView model_;
  int ragged_ = 0;
};

TEST_F(ViewTest, AReshapedViewReachesJustWhatIsInsideItsBuffer) {
  for (int trial = 0; trial < 40'000; ++trial) {
    if (!MakeView()) continue;
    for (int access = 0; access < 6; ++access)
      ASSERT_NO_FATAL_FAILURE(CheckAnAccess()) << "trial " << trial;
    // Semaphores look at nothing else.
    if (ref_.rank == 0) ASSERT_EQ(ref_.dropped.has_value(), !model_.elements[0]);
  }
  EXPECT_GT(ragged_, 100);
}

}  // namespace
}  // namespace smalti::interp
