// Moves narrow elements in and out of wider words. A TPU packs adjacent rows into one row of words,
// the first row in the lowest bits.
#ifndef SMALTI_INTERP_MEMORY_REPACK_H_
#define SMALTI_INTERP_MEMORY_REPACK_H_

#include <cstddef>
#include <cstdint>

#include "interp/base/element_type.h"
#include "interp/memory/taint.h"

namespace smalti::interp {

// The `part`th narrow element of each of `count` words.
struct RowPart {
  ElementType wide;
  ElementType narrow;
  int part;
  int64_t count;
  int64_t wide_step;
  int64_t narrow_step;
  bool is_fresh = false;  // The words hold nothing yet.

  int parts() const { return BitsOf(wide) / BitsOf(narrow); }
};

void ExtractPart(const RowPart& row, const std::byte* wide, std::byte* narrow);
void ExtractPart(const RowPart& row, const Taint* wide, Taint* narrow);

// The words' other parts stay as they are; in fresh words, they become defined zeros.
void InsertPart(const RowPart& row, std::byte* wide, const std::byte* narrow);
void InsertPart(const RowPart& row, Taint* wide, const Taint* narrow);

// Every part at once, from or to narrow rows that lie `row_stride` apart.
void InsertParts(RowPart row, std::byte* wide, const std::byte* narrow, int64_t row_stride);
void ExtractParts(RowPart row, const std::byte* wide, std::byte* narrow, int64_t row_stride);

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_MEMORY_REPACK_H_
