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
  if (page.is_defined()) ++tainted_pages_;
  if (!page.mixed) {
    Storage mixed(PageLength(index) * sizeof(Taint));
    ForEachRunOf(page, 0, PageLength(index), [&](int64_t first, int64_t length, Taint taint) {
      std::fill_n(mixed.data<Taint>() + first, length, taint);
      page.tainted += static_cast<int32_t>(taint != 0 ? length : 0);
    });
    page.mixed = std::move(mixed);
  }
  tainted -= CountTainted(page.mixed.data<Taint>() + begin, count);
  change(page.mixed.data<Taint>() + begin);
  page.tainted += static_cast<int32_t>(tainted);
  if (page.tainted == 0) {
    --tainted_pages_;
    page = {};
  }
}

uint64_t Shadow::GroupsOf(int64_t begin, int64_t count) {
  return ~uint64_t{0} << begin / kGroupSize &
         ~uint64_t{0} >> (63 - (begin + count - 1) / kGroupSize);
}

bool Shadow::TryFillGroups(int64_t index, int64_t begin, int64_t count, Taint taint) {
  Page& page = pages_[index];
  if (page.mixed || begin % kGroupSize != 0 || count % kGroupSize != 0) return false;
  if (page.is_defined()) {
    SetUniform(index, taint);
    page.defined_groups = GroupsOf(0, PageLength(index));
  }
  if (taint == page.uniform) {
    page.defined_groups &= ~GroupsOf(begin, count);
  } else if (taint == 0) {
    page.defined_groups |= GroupsOf(begin, count);
    if (page.defined_groups == GroupsOf(0, PageLength(index))) SetUniform(index, 0);
  } else {
    return false;
  }
  return true;
}

void Shadow::TryGrouping(Page& page, int64_t length) {
  if (!page.mixed || length % kGroupSize != 0 || page.tainted % kGroupSize != 0) return;
  Page grouped;
  for (int64_t group = 0; group < length / kGroupSize; ++group) {
    const auto taint = UniformTaint(page.mixed.data<Taint>() + group * kGroupSize, kGroupSize);
    if (taint == 0) {
      grouped.defined_groups |= uint64_t{1} << group;
    } else if (taint && (grouped.uniform == 0 || grouped.uniform == *taint)) {
      grouped.uniform = *taint;
    } else {
      return;
    }
  }
  page = grouped;
}

void Shadow::SetUniform(int64_t index, Taint taint) {
  Page& page = pages_[index];
  tainted_pages_ += (taint != 0 ? 1 : 0) - (page.is_defined() ? 0 : 1);
  page = {.mixed = {}, .uniform = taint};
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
    return !page.mixed && page.defined_groups == 0 && page.uniform == first->uniform;
  };
  return std::all_of(first, last + 1, like_first) ? std::optional(first->uniform) : std::nullopt;
}

bool Shadow::ArePagesDefined(int64_t offset, int64_t count) const {
  bool defined = true;
  ForEachPage(offset, count, [&](int64_t index, int64_t begin, int64_t length, int64_t) {
    const Page& page = pages_[index];
    if (!defined || page.is_defined()) return;
    defined = page.mixed ? !AnyTaint(page.mixed.data<Taint>() + begin, length)
                         : (GroupsOf(begin, length) & ~page.defined_groups) == 0;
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
      ForEachRunOf(page, begin, length, [&](int64_t first, int64_t run, Taint taint) {
        std::fill_n(out + done + first - begin, run, taint);
      });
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

void Shadow::FillPages(int64_t offset, int64_t count, Taint taint) {
  if (pages_.empty()) pages_.resize(CeilDiv(size_, kPageSize));
  ForEachPage(offset, count, [&](int64_t index, int64_t begin, int64_t length, int64_t) {
    const Page& page = pages_[index];
    if (!page.mixed && page.defined_groups == 0 && page.uniform == taint) return;
    if (length == PageLength(index)) return SetUniform(index, taint);
    if (TryFillGroups(index, begin, length, taint)) return;
    Edit(index, begin, length, taint != 0 ? length : 0,
         [&](Taint* taints) { std::fill_n(taints, length, taint); });
    // The slots of a pipeline's window take turns, and soon have one origin.
    if (length >= kPageSize / 8) TryGrouping(pages_[index], PageLength(index));
  });
}

void Shadow::Copy(int64_t offset, int64_t count, const Shadow& source, int64_t source_offset) {
  if (source.AllDefined()) return Fill(offset, count, 0);
  ForEachPage(source_offset, count,
              [&](int64_t index, int64_t begin, int64_t length, int64_t done) {
                const Page& page = source.pages_[index];
                if (page.mixed)
                  return Write(offset + done, length, page.mixed.data<Taint>() + begin);
                ForEachRunOf(page, begin, length, [&](int64_t first, int64_t run, Taint taint) {
                  Fill(offset + done + first - begin, run, taint);
                });
              });
}

}  // namespace smalti::interp
