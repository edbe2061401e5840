// The taints of a buffer's elements. A page whose elements all have one taint stores only that, so
// the cost follows the edge between defined and undefined data, not the size of the buffer. Pages
// are mostly written a row at a time, so a page may also have whole groups of defined elements.
#ifndef SMALTI_INTERP_MEMORY_SHADOW_H_
#define SMALTI_INTERP_MEMORY_SHADOW_H_

#include <algorithm>
#include <bit>
#include <cstdint>
#include <optional>
#include <vector>

#include "interp/memory/storage.h"
#include "interp/memory/taint.h"

namespace smalti::interp {

class Shadow {
 public:
  void Reset(int64_t size, Taint taint);

  bool AllDefined() const { return tainted_pages_ == 0; }
  Taint At(int64_t offset) const {
    if (AllDefined()) return 0;
    const Page& page = pages_[offset / kPageSize];
    return page.mixed ? page.mixed.data<Taint>()[offset % kPageSize]
                      : page.OfGroup(offset % kPageSize / kGroupSize);
  }
  // The one taint, or 0, of every page that a range touches; if they have one. Quick.
  std::optional<Taint> Uniform(int64_t offset, int64_t count) const;
  bool Defined(int64_t offset, int64_t count) const {
    return AllDefined() || ArePagesDefined(offset, count);
  }

  void Read(int64_t offset, int64_t count, Taint* out) const;
  void Write(int64_t offset, int64_t count, const Taint* in);
  void Fill(int64_t offset, int64_t count, Taint taint) {
    if (taint != 0 || !AllDefined()) FillPages(offset, count, taint);
  }
  // `source` is another shadow.
  void Copy(int64_t offset, int64_t count, const Shadow& source, int64_t source_offset);

  // Calls `visit(offset, count, taint)` in order for runs that cover the undefined elements.
  template <typename Visit>
  void ForEachUndefined(Visit visit) const;

 private:
  static constexpr int64_t kPageSize = 2048;

  static constexpr int64_t kGroupSize = kPageSize / 64;

  struct Page {
    Storage mixed;
    int32_t tainted = 0;  // How many of those are not 0.
    Taint uniform = 0;    // Without them, that of all but the next.
    uint64_t defined_groups = 0;

    bool is_defined() const { return !mixed && uniform == 0; }
    Taint OfGroup(int64_t group) const { return (defined_groups >> group & 1) != 0 ? 0 : uniform; }
  };

  // A bit for each group that a range of a page touches.
  static uint64_t GroupsOf(int64_t begin, int64_t count);
  // Calls `visit(begin, count, taint)` for the runs of a range of a page that is not mixed.
  template <typename Visit>
  static void ForEachRunOf(const Page& page, int64_t begin, int64_t count, Visit visit);
  // Calls `visit(page index, offset in the page, count, elements before)` for each page of a range.
  template <typename Visit>
  static void ForEachPage(int64_t offset, int64_t count, Visit visit);
  // Lets `change(Taint*)` rewrite `count` taints of a page, `tainted` of which will not be 0.
  template <typename Change>
  void Edit(int64_t index, int64_t begin, int64_t count, int64_t tainted, Change change);
  int64_t PageLength(int64_t index) const { return std::min(kPageSize, size_ - index * kPageSize); }
  bool ArePagesDefined(int64_t offset, int64_t count) const;
  void FillPages(int64_t offset, int64_t count, Taint taint);
  bool TryFillGroups(int64_t index, int64_t begin, int64_t count, Taint taint);
  static void TryGrouping(Page& page, int64_t length);
  void SetUniform(int64_t index, Taint taint);

  int64_t size_ = 0;
  int64_t tainted_pages_ = 0;
  std::vector<Page> pages_;  // Empty until something is undefined.
};

template <typename Visit>
void Shadow::ForEachRunOf(const Page& page, int64_t begin, int64_t count, Visit visit) {
  for (const int64_t end = begin + count; begin < end;) {
    const int64_t group = begin / kGroupSize;
    const uint64_t rest = page.defined_groups >> group;
    const int alike = std::countr_zero((rest & 1) != 0 ? ~rest : rest);
    const int64_t next = std::min(end, (group + alike) * kGroupSize);
    visit(begin, next - begin, page.OfGroup(group));
    begin = next;
  }
}

template <typename Visit>
void Shadow::ForEachUndefined(Visit visit) const {
  if (AllDefined()) return;
  for (int64_t index = 0; index < std::ssize(pages_); ++index) {
    const Page& page = pages_[index];
    const int64_t length = PageLength(index);
    if (page.is_defined()) continue;
    if (!page.mixed) {
      ForEachRunOf(page, 0, length, [&](int64_t begin, int64_t count, Taint taint) {
        if (taint != 0) visit(index * kPageSize + begin, count, taint);
      });
      continue;
    }
    const Taint* taints = page.mixed.data<Taint>();
    for (int64_t begin = 0, end = 0; begin < length; begin = end) {
      while (end < length && taints[end] == taints[begin]) ++end;
      if (taints[begin] != 0) visit(index * kPageSize + begin, end - begin, taints[begin]);
    }
  }
}

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_MEMORY_SHADOW_H_
