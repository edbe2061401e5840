#include "interp/memory/shadow.h"

#include <algorithm>

#include "interp/base/dims.h"

namespace smalti::interp {

namespace {

int32_t CountTainted(const Taint* taints, int64_t count) {
  uint16_t tainted = 0;  // As wide as a taint, so that the loop vectorises well.
  for (int64_t i = 0; i < count; ++i) tainted += taints[i] != 0 ? 1 : 0;
  return tainted;
}

}  // namespace

template <typename Visit>
void Shadow::ForEachPage(int64_t offset, int64_t count, Visit visit) {
  for (int64_t done = 0; done < count;) {
    const int64_t begin = (offset + done) % kPageSize;
    const int64_t length = std::min(count - done, kPageSize - begin);
    visit((offset + done) / kPageSize, begin, length, done);
    done += length;
  }
}

template <typename Change>
void Shadow::Edit(int64_t index, int64_t begin, int64_t count, int64_t tainted, Change change) {
  Page& page = pages_[index];
  if (page.tainted == 0) ++tainted_pages_;
  if (page.mixed) {
    tainted -= CountTainted(page.mixed.data<Taint>() + begin, count);
  } else {
    tainted -= page.uniform != 0 ? count : 0;
    page.mixed = Storage(PageLength(index) * sizeof(Taint));
    std::fill_n(page.mixed.data<Taint>(), PageLength(index), page.uniform);
  }
  change(page.mixed.data<Taint>() + begin);
  page.tainted += static_cast<int32_t>(tainted);
  if (page.tainted == 0) {
    --tainted_pages_;
    page = {};
  }
}

void Shadow::SetUniform(int64_t index, Taint taint) {
  Page& page = pages_[index];
  tainted_pages_ += (taint != 0 ? 1 : 0) - (page.tainted != 0 ? 1 : 0);
  page.mixed = {};
  page.uniform = taint;
  page.tainted = taint == 0 ? 0 : static_cast<int32_t>(PageLength(index));
}

void Shadow::Reset(int64_t size, Taint taint) {
  if (size != size_) {
    size_ = size;
    tainted_pages_ = 0;
    pages_.clear();
  }
  Fill(0, size, taint);
}

std::optional<Taint> Shadow::Uniform(int64_t offset, int64_t count) const {
  if (AllDefined() || count == 0) return 0;
  const auto first = pages_.begin() + offset / kPageSize;
  const auto last = pages_.begin() + (offset + count - 1) / kPageSize;
  const auto like_first = [&](const Page& page) {
    return !page.mixed && page.uniform == first->uniform;
  };
  return std::all_of(first, last + 1, like_first) ? std::optional(first->uniform) : std::nullopt;
}

bool Shadow::Defined(int64_t offset, int64_t count) const {
  if (AllDefined()) return true;
  bool defined = true;
  ForEachPage(offset, count, [&](int64_t index, int64_t begin, int64_t length, int64_t) {
    const Page& page = pages_[index];
    if (!defined || page.tainted == 0) return;
    defined = page.mixed && !AnyTaint(page.mixed.data<Taint>() + begin, length);
  });
  return defined;
}

void Shadow::Read(int64_t offset, int64_t count, Taint* out) const {
  if (AllDefined()) return static_cast<void>(std::fill_n(out, count, 0));
  ForEachPage(offset, count, [&](int64_t index, int64_t begin, int64_t length, int64_t done) {
    const Page& page = pages_[index];
    if (page.mixed) {
      std::copy_n(page.mixed.data<Taint>() + begin, length, out + done);
    } else {
      std::fill_n(out + done, length, page.uniform);
    }
  });
}

void Shadow::Write(int64_t offset, int64_t count, const Taint* in) {
  ForEachPage(offset, count, [&](int64_t index, int64_t begin, int64_t length, int64_t done) {
    const Taint* from = in + done;
    if (UniformTaint(from, length)) return Fill(offset + done, length, *from);
    pages_.resize(CeilDiv(size_, kPageSize));
    Edit(index, begin, length, CountTainted(from, length),
         [&](Taint* taints) { std::copy_n(from, length, taints); });
  });
}

void Shadow::Fill(int64_t offset, int64_t count, Taint taint) {
  if (taint == 0 && AllDefined()) return;
  pages_.resize(CeilDiv(size_, kPageSize));
  ForEachPage(offset, count, [&](int64_t index, int64_t begin, int64_t length, int64_t) {
    const Page& page = pages_[index];
    if (!page.mixed && page.uniform == taint) return;
    if (length == PageLength(index)) return SetUniform(index, taint);
    Edit(index, begin, length, taint != 0 ? length : 0,
         [&](Taint* taints) { std::fill_n(taints, length, taint); });
  });
}

void Shadow::Copy(int64_t offset, int64_t count, const Shadow& source, int64_t source_offset) {
  if (source.AllDefined()) return Fill(offset, count, 0);
  ForEachPage(source_offset, count,
              [&](int64_t index, int64_t begin, int64_t length, int64_t done) {
                const Page& page = source.pages_[index];
                page.mixed ? Write(offset + done, length, page.mixed.data<Taint>() + begin)
                           : Fill(offset + done, length, page.uniform);
              });
}

}  // namespace smalti::interp
