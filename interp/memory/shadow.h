// The taints of a buffer's elements. A page whose elements all have one taint stores only that, so
// the cost follows the edge between defined and undefined data, not the size of the buffer.
#ifndef SMALTI_INTERP_MEMORY_SHADOW_H_
#define SMALTI_INTERP_MEMORY_SHADOW_H_

#include <algorithm>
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
    return page.mixed ? page.mixed.data<Taint>()[offset % kPageSize] : page.uniform;
  }
  // The one taint, or 0, of every page that a range touches; if they have one. Quick.
  std::optional<Taint> Uniform(int64_t offset, int64_t count) const;
  bool Defined(int64_t offset, int64_t count) const;

  void Read(int64_t offset, int64_t count, Taint* out) const;
  void Write(int64_t offset, int64_t count, const Taint* in);
  void Fill(int64_t offset, int64_t count, Taint taint);
  // `source` is another shadow.
  void Copy(int64_t offset, int64_t count, const Shadow& source, int64_t source_offset);

  // Calls `visit(offset, count, taint)` in order for runs that cover the undefined elements.
  template <typename Visit>
  void ForEachUndefined(Visit visit) const;

 private:
  static constexpr int64_t kPageSize = 2048;

  struct Page {
    Storage mixed;
    Taint uniform = 0;
    int32_t tainted = 0;
  };

  // Calls `visit(page index, offset in the page, count, elements before)` for each page of a range.
  template <typename Visit>
  static void ForEachPage(int64_t offset, int64_t count, Visit visit);
  // Lets `change(Taint*)` rewrite `count` taints of a page, `tainted` of which will not be 0.
  template <typename Change>
  void Edit(int64_t index, int64_t begin, int64_t count, int64_t tainted, Change change);
  int64_t PageLength(int64_t index) const { return std::min(kPageSize, size_ - index * kPageSize); }
  void SetUniform(int64_t index, Taint taint);

  int64_t size_ = 0;
  int64_t tainted_pages_ = 0;
  std::vector<Page> pages_;  // Empty until something is undefined.
};

template <typename Visit>
void Shadow::ForEachUndefined(Visit visit) const {
  if (AllDefined()) return;
  for (int64_t index = 0; index < std::ssize(pages_); ++index) {
    const Page& page = pages_[index];
    const int64_t length = PageLength(index);
    if (page.tainted == 0) continue;
    if (!page.mixed) {
      visit(index * kPageSize, length, page.uniform);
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
