#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <random>

#include "gtest/gtest.h"
#include "interp/simd/kernels.h"
#include "tests/interp/simd/support.h"

namespace smalti::interp {
namespace {

class MovementTest : public KernelTest {};
SMALTI_TEST_IN_EVERY_MODE(MovementTest);

void ExpectTransposition(int bytes, int64_t rows, int64_t columns) {
  const int64_t in_stride = columns + 3;
  const int64_t out_stride = rows + 1;
  const int64_t in_count = (rows - 1) * in_stride + columns;
  const int64_t out_count = (columns - 1) * out_stride + rows;
  GuardedBytes in(in_count * bytes);
  const GuardedBytes out(out_count * bytes);
  const uint32_t untouched = out.Get(bytes, 0);
  std::minstd_rand random(1);
  for (int64_t i = 0; i < in_count; ++i) in.Set(bytes, i, random());

  Transpose(bytes, out.bytes(), out_stride, in.bytes(), in_stride, rows, columns);
  for (int64_t i = 0; i < out_count; ++i) {
    const int64_t row = i % out_stride;
    ASSERT_EQ(out.Get(bytes, i),
              row < rows ? in.Get(bytes, row * in_stride + i / out_stride) : untouched)
        << rows << " by " << columns << " elements of " << bytes << " bytes, at " << i;
  }
}

TEST_P(MovementTest, TransposesEveryRemainder) {
  for (const int bytes : {1, 2, 4}) {
    for (const int64_t rows : {1, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 130}) {
      for (const int64_t columns : {1, 3, 4, 5, 7, 8, 9, 15, 16, 17, 32, 65, 131})
        ExpectTransposition(bytes, rows, columns);
    }
  }
}

TEST_P(MovementTest, TransposingNothingTouchesNothing) {
  const GuardedBytes empty(0);
  Transpose(4, empty.bytes(), 0, empty.bytes(), 64, 0, 64);
  Transpose(4, empty.bytes(), 64, empty.bytes(), 0, 64, 0);
}

TEST_P(MovementTest, FindsTheFirstMatch) {
  for (const int bytes : {2, 4}) {
    const uint32_t pattern = 0x7fc1dead >> (32 - 8 * bytes);
    for (int64_t count = 0; count <= 300; ++count) {
      GuardedBytes in(count * bytes);
      for (int64_t i = 0; i < count; ++i) in.Set(bytes, i, pattern ^ (1U << (i % (8 * bytes))));
      ASSERT_EQ(FindPattern(bytes, in.bytes(), count, pattern), count);
      for (int64_t first = count - 1; first >= 0; --first) {
        in.Set(bytes, first, pattern);
        ASSERT_EQ(FindPattern(bytes, in.bytes(), count, pattern), first);
        // Keep some matches behind the next one, but let most be alone in their vector.
        if (first % 97 != 96) in.Set(bytes, first, ~pattern);
      }
    }
  }
}

TEST_P(MovementTest, OnlyTheMasksBitsMustMatch) {
  for (const int bytes : {2, 4}) {
    for (int64_t first = 0; first < 200; ++first) {
      GuardedBytes in(int64_t{200} * bytes);
      for (int64_t i = 0; i < 200; ++i) in.Set(bytes, i, i == first ? 0xF0A5 : 0xF0B5);
      ASSERT_EQ(FindPattern(bytes, in.bytes(), 200, 0xA0, 0xF0), first);
    }
  }
}

TEST_P(MovementTest, SkipsToTheFirstMismatch) {
  for (const int bytes : {2, 4}) {
    for (int64_t first = 0; first <= 200; ++first) {
      GuardedBytes in(int64_t{200} * bytes);
      for (int64_t i = 0; i < 200; ++i) in.Set(bytes, i, i == first ? 0xF0B5 : 0xA0 | i % 16);
      ASSERT_EQ(SkipPattern(bytes, in.bytes(), 200, 0xA0, 0xF0), first);
    }
  }
}

TEST_P(MovementTest, JoinsRowsIntoWordsAndSplitsThemAgain) {
  std::minstd_rand random(1);
  for (const int bits : {4, 8, 16}) {
    const int bytes = (bits + 7) / 8;
    for (const int64_t count : {1, 7, 8, 33, 130}) {
      const int64_t stride = count + 3;
      const int64_t size = (32 / bits - 1) * stride + count;
      GuardedBytes rows(size * bytes);
      for (int64_t i = 0; i < size; ++i) rows.Set(bytes, i, random() % (1 << bits));
      const GuardedBytes words(count * 4);
      const GuardedBytes again(size * bytes);
      const uint32_t untouched = again.Get(bytes, 0);
      JoinRows(bits, words.bytes(), rows.bytes(), stride, count);
      for (int part = 0; part < 32 / bits; ++part)
        ExtractRow(bits, part, again.bytes() + part * stride * bytes, words.bytes(), count);
      for (int64_t i = 0; i < size; ++i) {
        const bool is_gap = i % stride >= count;
        ASSERT_EQ(again.Get(bytes, i), is_gap ? untouched : rows.Get(bytes, i));
        if (is_gap) continue;
        ASSERT_EQ((words.Get(4, i % stride) >> i / stride * bits) % (1 << bits),
                  rows.Get(bytes, i));
      }
    }
  }
}

TEST_P(MovementTest, AWidePatternMatchesNoNarrowElement) {
  const GuardedBytes in(200);
  EXPECT_EQ(FindPattern(2, in.bytes(), 100, in.Get(4, 0)), 100);
}

}  // namespace
}  // namespace smalti::interp
