// Every path against the scalar model, bit for bit.
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <bit>
#include <cstring>
#include <random>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "interp/matmul/matmul.h"
#include "interp/simd/float_mode.h"
#include "interp/simd/scalar.h"
#include "tests/interp/matmul/model.h"
#include "tests/interp/matmul/paths.h"

namespace smalti::interp::matmul {
namespace {

using enum ElementType;

enum class Layout : uint8_t {
  kRows,
  kColumns,
  kRowWindow,
  kColumnWindow,
  kStrided,
  kOneRow,
  kOneColumn,
  kOneElement,
};
constexpr int kLayouts = 8;

enum class Values : uint8_t { kOrdinary, kSpecial, kTiny, kHuge };

constexpr std::array kPrecisions = {MatmulPrecision::kBf16, MatmulPrecision::kBf16x3,
                                    MatmulPrecision::kF32};

struct Case {
  int64_t m;
  int64_t n;
  int64_t k;
  ElementType lhs_type = kF32;
  ElementType rhs_type = kF32;
  Layout lhs_layout = Layout::kRows;
  Layout rhs_layout = Layout::kRows;
  MatmulPrecision precision = MatmulPrecision::kBf16;
  Values values = Values::kOrdinary;
  bool accumulate = false;
  bool has_zero_runs = false;  // In the left operand.
};

std::string Describe(const Case& c) {
  return (testing::Message() << c.m << "x" << c.n << "x" << c.k << " " << NameOf(c.lhs_type) << " "
                             << NameOf(c.rhs_type) << ", layouts " << static_cast<int>(c.lhs_layout)
                             << " " << static_cast<int>(c.rhs_layout) << ", precision "
                             << static_cast<int>(c.precision) << ", values "
                             << static_cast<int>(c.values) << ", accumulate " << c.accumulate)
      .GetString();
}

Lane RandomFloat(Values values, std::mt19937& random) {
  // Infinity, NaNs, zero, the ends of the subnormals and of the normals, and ties.
  static constexpr auto kSpecial =
      std::to_array<Lane>({0x7f800000, 0x7fc00000, 0x7f800001, 0x7fffffff, 0, 1, 0x007fffff,
                           0x00800000, 0x7f7fffff, 0x3f808000, 0x3f818000});
  const Lane bits = random();
  if (values == Values::kSpecial && random() % 16 == 0) {
    return (bits & 0x80000000) | kSpecial[random() % kSpecial.size()];
  }
  // Products of tiny values underflow, and those of huge ones overflow.
  const Lane lowest = values == Values::kTiny ? 58 : (values == Values::kHuge ? 185 : 123);
  return (bits & 0x807fffff) | (lowest + random() % 8) << 23;
}

// A random matrix whose last element is followed by a page that cannot be read.
class Matrix {
 public:
  Matrix(int64_t rows, int64_t columns, ElementType type, Layout layout, Values values,
         std::mt19937& random) {
    const std::array<std::array<int64_t, 2>, kLayouts> strides = {{{columns, 1},
                                                                   {1, rows},
                                                                   {columns + 37, 1},
                                                                   {1, rows + 5},
                                                                   {3 * columns + 1, 3},
                                                                   {0, 1},
                                                                   {1, 0},
                                                                   {0, 0}}};
    const auto [row_stride, column_stride] = strides[static_cast<int>(layout)];
    const int64_t count =
        rows * columns == 0 ? 0 : (rows - 1) * row_stride + (columns - 1) * column_stride + 1;
    const int bytes = StoredBytes(type);
    const int64_t page = sysconf(_SC_PAGESIZE);
    size_ = (count * bytes / page + 2) * page;
    pages_ = static_cast<std::byte*>(
        mmap(nullptr, size_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    EXPECT_EQ(mprotect(pages_ + size_ - page, page, PROT_NONE), 0);
    std::byte* data = pages_ + size_ - page - count * bytes;
    std::memset(pages_, 0xff, size_ - page);  // NaNs in the gaps.
    for (int64_t i = 0; i < rows * columns; ++i) {
      const uint32_t stored =
          NarrowScalar(type, IsFloat(type) ? RandomFloat(values, random) : random());
      std::memcpy(data + (i / columns * row_stride + i % columns * column_stride) * bytes, &stored,
                  bytes);
    }
    view_ = {.data = data, .type = type, .row_stride = row_stride, .column_stride = column_stride};
  }
  // Most runs of k become zeros of either sign, in a dozen rows at a time, but for a few elements.
  void ClearRuns(int64_t rows, int64_t columns, std::mt19937& random) {
    const int bytes = StoredBytes(view_.type);
    const uint32_t kept = random();
    for (int64_t i = 0; i < rows * columns; ++i) {
      const int64_t row = i / columns;
      const int64_t k = i % columns;
      if ((kept >> (row / 12 * 5 + k / kRunDepth) % 16 * 2 & 3) == 0 || random() % 4000 == 0)
        continue;
      const uint32_t zero = NarrowScalar(view_.type, random() & 0x80000000);
      const int64_t offset = row * view_.row_stride + k * view_.column_stride;
      std::memcpy(const_cast<std::byte*>(view_.data) + offset * bytes, &zero, bytes);
    }
  }

  ~Matrix() { munmap(pages_, size_); }
  Matrix(const Matrix&) = delete;
  Matrix& operator=(const Matrix&) = delete;

  const MatrixView& view() const { return view_; }

 private:
  std::byte* pages_;
  int64_t size_;
  MatrixView view_;
};

bool IsNanLane(Lane lane) { return (lane & 0x7fffffff) > 0x7f800000; }

void Check(const Case& c, std::mt19937& random) {
  Matrix lhs(c.m, c.k, c.lhs_type, c.lhs_layout, c.values, random);
  if (c.has_zero_runs) lhs.ClearRuns(c.m, c.k, random);
  const Matrix rhs(c.k, c.n, c.rhs_type, c.rhs_layout, c.values, random);
  // The lanes around and between the rows are compared too.
  constexpr int64_t kGuard = 67;
  const int64_t stride = c.n + random() % 2 * 3;
  std::vector<Lane> initial(c.m * stride + 2 * kGuard);
  for (Lane& lane : initial) {
    lane = c.values == Values::kTiny ? random() & 0x80ffffff : RandomFloat(c.values, random);
  }
  std::vector<Lane> expected = initial;
  MatmulProblem problem = {.m = c.m,
                           .n = c.n,
                           .k = c.k,
                           .lhs = lhs.view(),
                           .rhs = rhs.view(),
                           .out = expected.data() + kGuard,
                           .out_row_stride = stride,
                           .accumulate = c.accumulate,
                           .precision = c.precision};
  ModelMatmul(problem);
  const bool floats = IsFloat(c.lhs_type) || IsFloat(c.rhs_type);
  std::vector<const Kernels*> paths = AllPaths();
  if (!floats) paths.insert(paths.end(), {&ModelVnniKernels(), &ModelAmxKernels()});
  for (const Kernels* path : paths) {
    std::vector<Lane> actual = initial;
    problem.out = actual.data() + kGuard;
    MatmulWith(*path, problem);
    for (int64_t i = 0; i < std::ssize(actual); ++i) {
      if (floats && IsNanLane(actual[i]) && IsNanLane(expected[i])) continue;
      ASSERT_EQ(actual[i], expected[i]) << path->name << ": " << Describe(c) << ", lane "
                                        << i - kGuard << " with stride " << stride;
    }
  }
}

class MatmulSweep : public testing::Test {
 protected:
  void Run(Case c) {
    c.accumulate = random_() % 2 == 0;
    if (!HasFailure()) Check(c, random_);
  }

  // Each combination that has kernels of its own, and each way round in memory.
  void RunFastPaths(int64_t m, int64_t n, int64_t k) {
    for (const auto& [type, precision] :
         {std::pair(kF32, MatmulPrecision::kF32), std::pair(kF32, MatmulPrecision::kBf16),
          std::pair(kBf16, MatmulPrecision::kBf16), std::pair(kI8, MatmulPrecision::kBf16)}) {
      for (const Layout layout : {Layout::kRowWindow, Layout::kColumnWindow}) {
        Run({m, n, k, type, type, layout, layout, precision});
        if (type == kI8) Run({m, n, k, kI8, kI4, layout, layout, precision});
      }
    }
  }

  int64_t Below(int64_t limit) { return static_cast<int64_t>(random_() % limit); }
  Layout AnyLayout() { return static_cast<Layout>(Below(kLayouts)); }
  ElementType AnyType() { return static_cast<ElementType>(Below(kElementTraits.size())); }

  std::mt19937 random_{1};
};

TEST_F(MatmulSweep, PathsAreDistinctAndIncludeTheOneInUse) {
  const std::set<const Kernels*> paths(AllPaths().begin(), AllPaths().end());
  EXPECT_EQ(paths.size(), AllPaths().size());
  EXPECT_STREQ(AllPaths().front()->name, BestKernels().name);
}

TEST_F(MatmulSweep, RowRemainders) {
  for (int64_t m = 0; m <= 26; ++m) RunFastPaths(m, 83, 6);
  for (const int64_t m : {95, 96, 97, 113, 193}) RunFastPaths(m, 19, 34);
}

TEST_F(MatmulSweep, MatrixTimesVector) {
  for (const int64_t m : {1, 15, 16, 17, 70}) {
    for (const int64_t k : {3, 128, 301}) RunFastPaths(m, 1, k);
  }
}

TEST_F(MatmulSweep, MatrixTimesLongVector) {
  for (const int64_t m : {1, 2, 67}) {
    for (const int64_t k : {1024, 4096 + 131}) RunFastPaths(m, 1, k);
  }
  RunFastPaths(3, 1, 35'000);
  for (int i = 0; i < 60; ++i) {
    Run({.m = 1,
         .n = 1 + Below(5),
         .k = 2048 + Below(3),
         .lhs_type = AnyType(),
         .rhs_type = i % 2 == 0 ? kF32 : kBf16,
         .lhs_layout = AnyLayout(),
         .rhs_layout = Layout::kColumnWindow,
         .precision = kPrecisions[Below(3)],
         .values = static_cast<Values>(Below(4))});
  }
}

TEST_F(MatmulSweep, ColumnRemainders) {
  for (int64_t n = 0; n <= 131; ++n) RunFastPaths(n % 2 == 0 ? 3 : 13, n, 4);
}

TEST_F(MatmulSweep, DepthRemainders) {
  for (int64_t k = 0; k <= 66; ++k) RunFastPaths(k % 3 == 0 ? 17 : 2, 18, k);
  for (const int64_t k : {127, 128, 129, 130, 255, 256, 257, 258, 511, 512, 513, 514, 1100}) {
    RunFastPaths(2, 17, k);
    Run({7, 17, k, kF32, kF32, AnyLayout(), AnyLayout(), MatmulPrecision::kBf16x3});
  }
}

TEST_F(MatmulSweep, SeveralBlocks) {
  RunFastPaths(13, 270, 514);
  RunFastPaths(4, 150, 514);
  RunFastPaths(14, 1100, 8);
  for (const Layout layout : {Layout::kRows, Layout::kColumns}) {
    Run({100, 200, 131, kF32, kF32, layout, layout, MatmulPrecision::kBf16x3});
    Run({100, 1030, 3, kF16, kI4, layout, layout});
    Run({13, 270, 300, kI32, kI16, layout, layout});
    Run({70, 290, 1090, kI8, kI8, layout, layout});
  }
}

TEST_F(MatmulSweep, EveryPairOfLayouts) {
  for (int i = 0; i < kLayouts * kLayouts; ++i) {
    const auto lhs = static_cast<Layout>(i / kLayouts);
    const auto rhs = static_cast<Layout>(i % kLayouts);
    for (const ElementType type : {kF32, kBf16, kI8}) {
      Run({1 + Below(20), 1 + Below(80), 1 + Below(70), type, type, lhs, rhs,
           kPrecisions[Below(3)]});
      Run({1 + Below(2), 1 + Below(2), 1 + Below(2), type, type, lhs, rhs, kPrecisions[Below(3)]});
    }
  }
}

TEST_F(MatmulSweep, EveryPairOfTypes) {
  constexpr size_t kTypes = kElementTraits.size();
  for (size_t i = 0; i < kTypes * kTypes; ++i) {
    for (const MatmulPrecision precision : kPrecisions) {
      Run({1 + Below(8), 1 + Below(36), 1 + Below(70), static_cast<ElementType>(i / kTypes),
           static_cast<ElementType>(i % kTypes), AnyLayout(), AnyLayout(), precision});
    }
  }
}

TEST_F(MatmulSweep, SpecialValuesInBothFloatingPointModes) {
  for (int i = 0; i < 900; ++i) {
    const FloatMode mode(/*flush_subnormals=*/Below(2) == 0);
    const auto values = static_cast<Values>(1 + i % 3);
    Run({1 + Below(14), 1 + Below(70), 1 + Below(i % 10 == 0 ? 140 : 6), Below(2) ? kF32 : kBf16,
         Below(2) ? kF32 : kBf16, AnyLayout(), AnyLayout(), kPrecisions[Below(3)], values});
  }
}

TEST_F(MatmulSweep, RunsOfZeros) {
  for (int i = 0; i < 48; ++i) {
    const FloatMode mode(/*flush_subnormals=*/Below(2) == 0);
    Run({.m = 13 + Below(24),
         .n = i % 12 == 0 ? 300 : 1 + Below(70),
         .k = 1 + Below(600),
         .lhs_type = Below(2) ? kF32 : kBf16,
         .rhs_type = Below(2) ? kF32 : kBf16,
         .lhs_layout = static_cast<Layout>(Below(4)),
         .rhs_layout = static_cast<Layout>(Below(4)),
         .precision = kPrecisions[i % 3],
         .values = static_cast<Values>(i % 4),
         .has_zero_runs = true});
  }
}

TEST_F(MatmulSweep, RandomProblems) {
  for (int i = 0; i < 60; ++i) {
    Run({Below(40), Below(140), Below(300), AnyType(), AnyType(), AnyLayout(), AnyLayout(),
         kPrecisions[Below(3)]});
  }
}

TEST_F(MatmulSweep, ThreadsShareNothing) {
  ASSERT_FALSE(AllPaths().empty());  // Listing the paths is not safe beside other threads.
  const auto work = [](int seed) {
    std::mt19937 random(seed);
    for (int i = 0; i < 5; ++i) Check({.m = 30, .n = 100, .k = 200}, random);
  };
  std::thread other(work, 1);
  work(2);
  other.join();
}

}  // namespace
}  // namespace smalti::interp::matmul
