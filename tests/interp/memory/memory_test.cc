// Strides, regions, shadows and views, against models that go element by element.
#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <random>
#include <set>
#include <vector>

#include "interp/memory/place.h"
#include "interp/memory/poison.h"
#include "interp/memory/ref.h"
#include "interp/memory/region.h"
#include "interp/memory/shadow.h"
#include "interp/memory/strided.h"

namespace smalti::interp {
namespace {

class MemoryTest : public testing::Test {
 protected:
  int64_t Between(int64_t least, int64_t most) {
    return std::uniform_int_distribution(least, most)(random_);
  }

  // A strided box of a dense array.
  Region RandomBox(const Dims& shape) {
    Region region{.offset = 0, .shape = shape, .strides = DenseStrides(shape)};
    for (int axis = 0; axis < shape.size(); ++axis) {
      const int64_t first = Between(0, shape[axis] - 1);
      const int64_t step = Between(1, 3);
      region.shape[axis] = Between(1, (shape[axis] - first - 1) / step + 1);
      region.offset += first * region.strides[axis];
      region.strides[axis] *= step;
    }
    return region;
  }

  std::mt19937 random_{1};
};

std::vector<int64_t> Offsets(const Region& region) {
  std::vector<int64_t> offsets(Product(region.shape));
  for (int64_t i = 0; i < std::ssize(offsets); ++i) {
    offsets[i] = region.offset + OffsetOf(IndexAt(i, region.shape), region.strides);
  }
  return offsets;
}

TEST_F(MemoryTest, OverlapIsExactAcrossShapes) {
  int overlapping = 0;
  for (int trial = 0; trial < 5000; ++trial) {
    const Region a = RandomBox({4, 6, 8});
    const Region b = RandomBox(trial % 2 == 0 ? Dims{4, 6, 8} : Dims{16, 12});
    std::vector<int64_t> both;
    std::ranges::set_intersection(Offsets(a), Offsets(b), std::back_inserter(both));
    const std::optional<Hull> overlap = FindOverlap(a, b);
    ASSERT_EQ(overlap.has_value(), !both.empty());
    if (!overlap) continue;
    ++overlapping;
    EXPECT_TRUE(Bounds(a).Meets(Bounds(b)));
    EXPECT_EQ(overlap->first, both.front());
    EXPECT_EQ(overlap->last, both.back());
  }
  EXPECT_GT(overlapping, 100);
}

TEST_F(MemoryTest, ReshapedStridesReadTheSameElements) {
  int reshaped = 0;
  for (int trial = 0; trial < 3000; ++trial) {
    const Region region = RandomBox({4, 2, 6});
    Dims shape = {1, 1, 1};
    int64_t left = Product(region.shape);
    for (int64_t factor = 2; left > 1; ++factor) {
      for (; left % factor == 0; left /= factor) shape[static_cast<int>(Between(0, 2))] *= factor;
    }
    const std::optional<Dims> strides = ReshapedStrides(region.shape, region.strides, shape);
    if (region.contiguous()) ASSERT_TRUE(strides.has_value());
    if (!strides) continue;
    ++reshaped;
    EXPECT_EQ(Offsets({region.offset, shape, *strides}), Offsets(region));
  }
  EXPECT_GT(reshaped, 1000);
}

TEST_F(MemoryTest, CopiesPermutedAndRepeatedAxes) {
  std::vector<uint16_t> from(5 * 20 * 40);
  std::iota(from.begin(), from.end(), 0);
  for (int trial = 0; trial < 500; ++trial) {
    Region source = RandomBox({5, 20, 40});
    const int axis = static_cast<int>(Between(0, 2));
    std::swap(source.shape[axis], source.shape[2]);
    std::swap(source.strides[axis], source.strides[2]);
    if (trial % 4 == 0) source.strides[static_cast<int>(Between(0, 2))] = 0;
    std::vector<uint16_t> to(Product(source.shape));
    CopyStrided(2, source.shape, to.data(), DenseStrides(source.shape), &from[source.offset],
                source.strides);
    EXPECT_TRUE(std::ranges::equal(to, Offsets(source)));
  }
}

TEST_F(MemoryTest, ShadowMatchesAPlainArray) {
  constexpr int64_t kSize = 7000;
  Shadow shadow;
  shadow.Reset(kSize, TaintFrom(1));
  std::vector<Taint> model(kSize, TaintFrom(1));
  for (int trial = 0; trial < 2000; ++trial) {
    const int64_t offset = trial % 3 == 0 ? 0 : Between(0, kSize - 1);
    const int64_t count = trial % 5 == 0 ? kSize - offset : Between(1, kSize - offset);
    const auto range = std::span(model).subspan(offset, count);
    ASSERT_EQ(shadow.Defined(offset, count), !AnyTaint(range.data(), count));
    if (const auto taint = shadow.Uniform(offset, count))
      ASSERT_EQ(std::ranges::count(range, *taint), count);

    std::ranges::fill(range, Between(0, 2) == 0 ? TaintFrom(2) : 0);
    if (trial % 2 == 0) {
      shadow.Fill(offset, count, range[0]);
    } else {
      range[Between(0, count - 1)] = TaintFrom(3);
      shadow.Write(offset, count, range.data());
    }
    std::vector<Taint> read(kSize);
    shadow.Read(0, kSize, read.data());
    ASSERT_EQ(read, model);
    std::ranges::fill(read, 0);
    shadow.ForEachUndefined(
        [&](int64_t at, int64_t n, Taint taint) { std::fill_n(&read[at], n, taint); });
    ASSERT_EQ(read, model);
    ASSERT_EQ(shadow.AllDefined(), !AnyTaint(model.data(), kSize));
  }
}

TEST_F(MemoryTest, ShadowMatchesAPlainArrayThatIsWrittenByRows) {
  constexpr int64_t kRow = 32;
  for (int trial = 0; trial < 60; ++trial) {
    const int64_t rows = Between(1, 150);
    const int64_t size = rows * kRow + trial % 2 * 5;
    std::vector<Taint> model(size, trial % 3 == 0 ? 0 : TaintFrom(1));
    Shadow shadow;
    shadow.Reset(size, model[0]);
    for (int write = 0; write < 40; ++write) {
      const int64_t first = Between(0, rows - 1);
      const int64_t count = Between(1, rows - first) * kRow - (Between(0, 30) == 0 ? 3 : 0);
      const Taint taint = Between(0, 2) > 0 ? 0 : TaintFrom(Between(0, 9) == 0 ? 2 : 1);
      shadow.Fill(first * kRow, count, taint);
      std::fill_n(&model[first * kRow], count, taint);

      const int64_t offset = Between(0, size - 1);
      const auto range = std::span(model).subspan(offset, Between(1, size - offset));
      const int64_t length = std::ssize(range);
      ASSERT_EQ(shadow.At(offset), range[0]);
      ASSERT_EQ(shadow.Defined(offset, length), !AnyTaint(range.data(), length));
      ASSERT_EQ(shadow.AllDefined(), !AnyTaint(model.data(), size));
      if (const auto uniform = shadow.Uniform(offset, length))
        ASSERT_EQ(std::ranges::count(range, *uniform), length);
      std::vector<Taint> read(length);
      shadow.Read(offset, length, read.data());
      ASSERT_TRUE(std::ranges::equal(read, range));
      Shadow copy;
      copy.Reset(length, 0);
      copy.Copy(0, length, shadow, offset);
      std::ranges::fill(read, 0);
      copy.ForEachUndefined(
          [&](int64_t at, int64_t n, Taint held) { std::fill_n(&read[at], n, held); });
      ASSERT_TRUE(std::ranges::equal(read, range));
    }
  }
}

// Each element of the buffer holds its own offset.
struct Counting {
  explicit Counting(const Dims& shape)
      : spec{.name = "x", .type = ElementType::kI16, .shape = shape}, elements(Product(shape)) {
    std::iota(elements.begin(), elements.end(), 0);
    buffer.spec = &spec;
    buffer.size = Product(shape);
    buffer.data = reinterpret_cast<std::byte*>(elements.data());
    buffer.shadow.Reset(buffer.size, 0);
    ref.SetWhole(buffer);
  }

  BufferSpec spec;
  std::vector<uint16_t> elements;
  Buffer buffer;
  Ref ref;
};

TEST_F(MemoryTest, AnAccessIsClippedToItsBuffer) {
  for (int trial = 0; trial < 3000; ++trial) {
    Counting x({5, 9});
    const Dims start = {Between(-3, 6), Between(-3, 6)};
    const Dims index = {Between(-2, 3), Between(-2, 3)};
    const Dims shape = {Between(1, 3), Between(1, 4)};
    const Dims steps = {Between(1, 2), Between(1, 3)};
    for (int axis = 0; axis < 2; ++axis) x.ref.Slice(axis, start[axis], 2);

    std::vector<int64_t> inside;
    for (int64_t i = 0; i < Product(shape); ++i) {
      const int64_t row = start[0] + index[0] + i / shape[1] * steps[0];
      const int64_t column = start[1] + index[1] + i % shape[1] * steps[1];
      if (row >= 0 && row < 5 && column >= 0 && column < 9) inside.push_back(row * 9 + column);
    }
    const Target target = x.ref.Locate(index, shape, steps);
    EXPECT_EQ(Offsets(target.place.region), inside);
    EXPECT_EQ(target.overrun.has_value(), std::ssize(inside) != Product(shape));
  }
}

TEST_F(MemoryTest, AWiderViewReadsAndTouchesPairsOfRows) {
  for (int trial = 0; trial < 500; ++trial) {
    Counting x({3, 8, 6});
    x.ref.Slice(1, 2, 6);
    x.ref.Slice(2, 1, 4);
    ASSERT_TRUE(x.ref.Bitcast(ElementType::kI32));
    const Dims index = {Between(0, 2), Between(0, 2), Between(0, 3)};
    const Dims shape = {Between(1, 3 - index[0]), Between(1, 3 - index[1]),
                        Between(1, 4 - index[2])};
    const Place place = x.ref.Locate(index, shape, {}).place;
    std::vector<uint32_t> words(Product(shape));
    Read(place,
         {.data = reinterpret_cast<std::byte*>(words.data()), .strides = DenseStrides(shape)});

    std::set<int64_t> touched;
    for (int64_t i = 0; i < std::ssize(words); ++i) {
      const Dims at = IndexAt(i, shape);
      const int64_t low =
          (index[0] + at[0]) * 48 + (2 + 2 * (index[1] + at[1])) * 6 + 1 + index[2] + at[2];
      ASSERT_EQ(words[i], low | (low + 6) << 16);
      touched.insert({low, low + 6});
    }
    EXPECT_TRUE(std::ranges::equal(Offsets(Footprint(place)), touched));
  }
}

TEST_F(MemoryTest, ACopyMovesElementsAndTaintsOnAnyNumberOfThreads) {
  const Dims shape = {3, 200, 700};
  for (int trial = 0; trial < 30; ++trial) {
    Counting from(shape);
    Counting to(shape);
    std::ranges::fill(to.elements, 7);
    std::vector<uint16_t> elements = to.elements;
    std::vector<Taint> taints(to.buffer.size, TaintFrom(70));
    to.buffer.shadow.Reset(to.buffer.size, taints[0]);
    for (int run = 0; run < trial % 5; ++run)
      from.buffer.shadow.Fill(Between(0, 400'000), Between(1, 9000), TaintFrom(80 + run));
    Place source = WholePlace(from.buffer);
    if (trial % 3 != 0) source.region = RandomBox(shape);
    Place target = WholePlace(to.buffer);
    target.region.shape = source.region.shape;

    const std::vector<int64_t> reads = Offsets(source.region);
    const std::vector<int64_t> writes = Offsets(target.region);
    bool is_defined = true;
    for (size_t i = 0; i < reads.size(); ++i) {
      elements[writes[i]] = from.elements[reads[i]];
      taints[writes[i]] = from.buffer.shadow.At(reads[i]);
      is_defined = is_defined && taints[writes[i]] == 0;
    }
    ASSERT_EQ(Copy(target, source, /*threads=*/1 + trial % 4), is_defined);
    ASSERT_EQ(to.elements, elements);
    std::vector<Taint> held(taints.size());
    to.buffer.shadow.Read(0, to.buffer.size, held.data());
    ASSERT_EQ(held, taints);
  }
}

TEST_F(MemoryTest, PlacesHoldTheSameUnlessOneElementDiffers) {
  for (int trial = 0; trial < 400; ++trial) {
    Counting a({4, 3});
    Counting b({4, 3});
    for (Counting* x : {&a, &b}) {
      if (trial % 2 == 0) ASSERT_TRUE(x->ref.Bitcast(ElementType::kI32));
    }
    const auto hold_same = [&] {
      return HoldSame(a.ref.LocateAll().place, b.ref.LocateAll().place);
    };
    ASSERT_TRUE(hold_same());
    const int64_t at = Between(0, 11);
    a.elements[at] ^= 1 << Between(0, 15);
    ASSERT_FALSE(hold_same());
    a.buffer.shadow.Fill(at, 1, TaintFrom(70));
    ASSERT_FALSE(hold_same());
    b.buffer.shadow.Fill(at, 1, TaintFrom(71));
    ASSERT_TRUE(hold_same());
  }
}

TEST_F(MemoryTest, PoisonIsFoundAcrossTheChunksThatThreadsScan) {
  NotePoison();
  const BufferSpec spec{.name = "x", .type = ElementType::kBf16, .shape = {200'000}};
  for (const int64_t first : {0, 65'534, 65'535, 65'536, 131'071}) {
    for (const int64_t count : {2, 33, 68'000}) {
      std::vector<uint16_t> elements(spec.shape[0]);
      std::vector<Taint> want(elements.size());
      for (int64_t i = first; i < first + count; ++i) {
        elements[i] = PoisonAt(spec.type, i);
        want[i] = TaintFrom(1);
      }
      Buffer buffer;
      buffer.spec = &spec;
      buffer.size = spec.shape[0];
      buffer.data = reinterpret_cast<std::byte*>(elements.data());
      buffer.shadow.Reset(buffer.size, 0);
      TaintPoison(buffer, /*threads=*/3, [] { return TaintFrom(1); });
      std::vector<Taint> got(want.size());
      buffer.shadow.Read(0, buffer.size, got.data());
      ASSERT_EQ(got, want) << first << " " << count;
    }
  }
}

TEST_F(MemoryTest, ANarrowerViewDefinesJustTheBytesThatItWrites) {
  for (int trial = 0; trial < 1000; ++trial) {
    Counting x({2, 4, 3});
    x.buffer.shadow.Reset(x.buffer.size, TaintFrom(70));
    ASSERT_TRUE(x.ref.Bitcast(ElementType::kI8));
    Place place = x.ref.LocateAll().place;
    place.region = RandomBox({2, 8, 3});
    std::byte zero{};
    Write(place, {.data = &zero, .strides = {0, 0, 0}});
    std::vector<Taint> want(x.buffer.size, 0xF);
    for (const int64_t at : Offsets(place.region))
      want[at / 6 * 3 + at % 3] &= at / 3 % 2 == 0 ? 0xC : 0x3;
    for (int64_t i = 0; i < x.buffer.size; ++i) ASSERT_EQ(x.buffer.shadow.At(i) & 0xF, want[i]);
  }
}

TEST_F(MemoryTest, HalfOfAWordCanBeUndefined) {
  Counting x({2, 1});
  x.buffer.shadow.Fill(1, 1, TaintFrom(9));
  ASSERT_TRUE(x.ref.Bitcast(ElementType::kI32));
  uint32_t word = 0;
  Taint taint = 0;
  Read(x.ref.LocateAll().place, {reinterpret_cast<std::byte*>(&word), &taint, {1, 1}});
  EXPECT_EQ(taint, 0x09F0);
  EXPECT_EQ(NarrowedTaint(ElementType::kI16, taint), 0);
}

TEST_F(MemoryTest, APackedWordOwesNothingToWhatItsMemoryHeld) {
  Counting x({2, 1});
  x.buffer.shadow.Fill(0, 1, TaintFrom(9));
  ASSERT_TRUE(x.ref.Bitcast(ElementType::kI32));
  uint32_t word = 0;
  Taint taint = 0xFFFF;
  Read(x.ref.LocateAll().place, {reinterpret_cast<std::byte*>(&word), &taint, {1, 1}});
  EXPECT_EQ(taint, 0x090F);
}

TEST_F(MemoryTest, ViewsThatStridesCannotDescribeAreRefused) {
  Counting gaps({4, 6});
  gaps.ref.Slice(1, 0, 3);
  EXPECT_FALSE(gaps.ref.Reshape({12}));
  Counting odd({4, 6});
  odd.ref.Slice(0, 1, 2);
  EXPECT_FALSE(odd.ref.Bitcast(ElementType::kI32));
}

}  // namespace
}  // namespace smalti::interp
