#include "interp/machine/wording.h"

#include <algorithm>
#include <array>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "interp/base/global_site.h"
#include "interp/machine/core.h"

namespace smalti::interp {

namespace {

std::string WhatItIs(const BufferSpec& buffer) {
  constexpr std::array kSpaces = {"HBM", "VMEM", "SMEM", "CMEM", "VMEM_SHARED"};
  if (buffer.role == Role::kBarrier) return "the barrier semaphore";
  if (buffer.space == Space::kSemaphore) {
    const char* kind = buffer.counts_bytes ? "DMA semaphore" : "semaphore";
    if (buffer.shape.empty()) return absl::StrCat("a ", kind);
    return absl::StrCat("an array of ", kind, "s, ", Tuple(buffer.shape));
  }
  const char* space = kSpaces[static_cast<int>(buffer.space)];
  const std::string type = absl::StrCat(
      ", ", NameOf(buffer.type), "[",
      absl::StrJoin(buffer.shape.begin() + (buffer.has_slots ? 1 : 0), buffer.shape.end(), ", "),
      "]");
  if (buffer.pipeline != PipelineRole::kNone) {
    return absl::StrCat(buffer.pipeline == PipelineRole::kInput ? "an input" : "an output",
                        " of a pipeline, in ", space, type);
  }
  switch (buffer.role) {
    case Role::kPrefetch:
      return absl::StrCat("prefetched into SMEM", type);
    case Role::kInput:
      return absl::StrCat("an input in ", space, type);
    case Role::kOutput:
      return absl::StrCat("an output in ", space, type);
    case Role::kScoped:
      return absl::StrCat("a scoped buffer in ", space, type);
    default:
      return absl::StrCat(space, " scratch", type);
  }
}

std::string Indices(int64_t begin, int64_t end) {
  return end == begin + 1 ? absl::StrCat(begin) : absl::StrCat(begin, ":", end);
}

void AddLabelAt(Finding& finding, const std::vector<SourceLocation>& frames, const Dims& grid,
                ProgramPoint point, std::string text) {
  constexpr size_t kMostFrames = 4;
  if (const std::string who = DescribeCore(point.device, point.core); !who.empty()) {
    absl::StrAppend(&text, ", on ", who);
  }
  if (const std::string step = DescribeStep(grid, point); !step.empty())
    absl::StrAppend(&text, ", at ", step);
  if (!finding.grid_point && point.happened()) {
    const Dims index = IndexAt(point.step, grid);
    finding.grid_point.emplace(index.begin(), index.end());
  }
  if (frames.empty()) {
    if (point.site != kCallSite) finding.context.push_back(text);
    return;
  }
  finding.labels.push_back({.location = frames[0], .text = text});
  for (size_t i = 1; i < std::min(frames.size(), kMostFrames); ++i) {
    const bool shown = std::ranges::any_of(finding.labels, [&](const Label& label) {
      return label.location.line == frames[i].line && label.location.file == frames[i].file;
    });
    if (!shown) finding.labels.push_back({.location = frames[i], .text = "called from here"});
  }
}

}  // namespace

std::string Quoted(const BufferSpec& buffer) { return absl::StrCat("`", buffer.name, "`"); }

std::string Tuple(const Dims& values) {
  return absl::StrCat("(", absl::StrJoin(values, ", "), values.size() == 1 ? ",)" : ")");
}

std::string GridPoint(const Core& core, int64_t step) { return Tuple(IndexAt(step, core.grid())); }

std::string DescribeStep(const Dims& grid, ProgramPoint point) {
  std::vector<std::string> parts;
  if (point.happened() && !grid.empty())
    parts.push_back("grid point " + Tuple(IndexAt(point.step, grid)));
  if (!point.inner.empty()) parts.push_back("pipeline point " + Tuple(point.inner.coordinates()));
  return absl::StrJoin(parts, ", ");
}

std::string DescribeKernel(const Core& core) {
  return absl::StrCat("in kernel `", core.program().signature.name, "`",
                      core.grid().empty() ? "" : ", grid " + Tuple(core.grid()));
}

std::string DescribeBuffer(const BufferSpec& buffer) {
  return absl::StrCat(Quoted(buffer), " is ", WhatItIs(buffer));
}

std::string DescribeSemaphore(SemaphoreRef semaphore) {
  return DescribeRange(*semaphore.buffer->spec, semaphore.index, semaphore.index);
}

std::string DescribeAmount(SemaphoreRef semaphore, int64_t amount) {
  return absl::StrCat(amount, semaphore.buffer->spec->counts_bytes ? " bytes" : "");
}

std::string DescribeBytes(int64_t bytes) {
  if (bytes >= int64_t{8} << 30)
    return absl::StrFormat("%.4g GiB", static_cast<double>(bytes) / (1 << 30));
  if (bytes >= 1 << 20) return absl::StrFormat("%.4g MiB", static_cast<double>(bytes) / (1 << 20));
  if (bytes >= 1 << 10) return absl::StrFormat("%.4g KiB", static_cast<double>(bytes) / (1 << 10));
  return absl::StrCat(bytes, " bytes");
}

std::string DescribeRange(const BufferSpec& buffer, int64_t first, int64_t last) {
  if (buffer.shape.empty()) return buffer.name;
  const Dims low = IndexAt(first, buffer.shape);
  const Dims high = IndexAt(last, buffer.shape);
  std::vector<std::string> axes;
  for (int axis = buffer.has_slots ? 1 : 0; axis < low.size(); ++axis) {
    const bool wraps = high[axis] < low[axis];
    axes.push_back(wraps ? Indices(0, buffer.shape[axis]) : Indices(low[axis], high[axis] + 1));
  }
  return absl::StrCat(buffer.name, "[", absl::StrJoin(axes, ", "), "]");
}

const char* DescribeDecision(Decision decision) {
  constexpr std::array kNames = {"an address",   "a block index",     "a branch",
                                 "a loop bound", "a semaphore count", "an assertion"};
  return kNames[static_cast<int>(decision)];
}

std::string DescribeOverrun(const Overrun& overrun, const BufferSpec* buffer) {
  const int axis = overrun.axis - (buffer != nullptr && buffer->has_slots ? 1 : 0);
  return absl::StrCat(overrun.end == overrun.begin + 1 ? "index " : "indices ",
                      Indices(overrun.begin, overrun.end), " of ",
                      axis < 0 ? "a reshaped axis" : absl::StrCat("axis ", axis), ", which has ",
                      overrun.limit, overrun.limit == 1 ? " element" : " elements");
}

std::string DescribeLine(const Core& core, SiteId site, SiteId from) {
  const auto& frames = FramesOf(core, site);
  const auto& from_frames = FramesOf(core, from);
  if (frames.empty()) return "an unknown line";
  if (!from_frames.empty() && from_frames[0].file == frames[0].file) {
    return absl::StrCat("line ", frames[0].line);
  }
  return absl::StrCat(frames[0].file, ":", frames[0].line);
}

std::string DescribeCore(int device, int core) {
  if (core < 0) return device < 0 ? "" : absl::StrCat("device ", device);
  const CoreName name = CoreName::Numbered(core);
  std::string who = "core ";
  if (name.kind == CoreKind::kScalarSubcore) who = "the scalar subcore of SparseCore ";
  if (name.kind == CoreKind::kVectorSubcore)
    who = absl::StrCat("subcore ", name.subcore, " of SparseCore ");
  return absl::StrCat(who, name.core, device < 0 ? "" : absl::StrCat(" of device ", device));
}

const std::vector<SourceLocation>& FramesOf(const Core& core, SiteId site) {
  return IsGlobalSite(site) ? GlobalSiteWith(site).frames : core.program().sites[site];
}

void AddLabel(Finding& finding, const Core& core, ProgramPoint point, const std::string& text) {
  if (IsGlobalSite(point.site)) return AddLabel(finding, point, text);
  AddLabelAt(finding, core.program().sites[point.site], core.grid(), point, text);
}

void AddLabel(Finding& finding, ProgramPoint point, const std::string& text) {
  const GlobalSite& site = GlobalSiteWith(point.site);
  AddLabelAt(finding, site.frames, site.grid, point, text);
}

void AddCallSite(Finding& finding, const Core& core) {
  const std::vector<SourceLocation>& frames = core.program().sites[kCallSite];
  if (frames.empty() || std::ranges::count(finding.labels, frames[0], &Label::location) > 0) return;
  AddLabel(finding, core, {.site = kCallSite}, "the kernel is called here");
}

void AddBuffer(Finding& finding, const Core& core, const BufferSpec& buffer) {
  std::string text = DescribeBuffer(buffer);
  if (buffer.role == Role::kScoped && !core.program().sites[buffer.site].empty()) {
    absl::StrAppend(&text, ", allocated at ", DescribeLine(core, buffer.site, core.now().site));
  }
  if (std::ranges::find(finding.context, text) == finding.context.end()) {
    finding.context.push_back(text);
  }
}

}  // namespace smalti::interp
