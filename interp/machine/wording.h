// Phrases that findings share, in the author's terms: names, lines, grid points and indices.
#ifndef SMALTI_INTERP_MACHINE_WORDING_H_
#define SMALTI_INTERP_MACHINE_WORDING_H_

#include <cstdint>
#include <string>
#include <vector>

#include "interp/base/dims.h"
#include "interp/diagnostics/finding.h"
#include "interp/machine/observer.h"
#include "interp/memory/buffer.h"
#include "interp/memory/ref.h"

namespace smalti::interp {

class Core;

inline constexpr const char* kNegativeIndexNote =
    "a negative index of a ref does not count from the end";

std::string Quoted(const BufferSpec& buffer);           // `acc`
std::string Tuple(const Dims& values);                  // (2,)
std::string GridPoint(const Core& core, int64_t step);  // (2, 0)
// grid point (1,), pipeline point (2, 0). Empty if there is neither grid.
std::string DescribeStep(const Dims& grid, ProgramPoint point);
std::string DescribeKernel(const Core& core);                 // in kernel `f`, grid (8,)
std::string DescribeBuffer(const BufferSpec& buffer);         // `acc` is VMEM scratch, f32[8, 128]
std::string DescribeSemaphore(SemaphoreRef semaphore);        // sems[0]
std::string DescribeAmount(SemaphoreRef semaphore, int64_t);  // 4096 bytes
std::string DescribeBytes(int64_t bytes);                     // 1.5 MiB
const char* DescribeDecision(Decision decision);              // a branch
// The smallest box around the elements from `first` to `last`: stage[0, 0:8, 0:128]
std::string DescribeRange(const BufferSpec& buffer, int64_t first, int64_t last);
// indices 8:12 of axis 0, which has 10 elements
std::string DescribeOverrun(const Overrun& overrun, const BufferSpec* buffer);
// "line 14", or "kernel.py:14" if that is another file than `from`'s.
std::string DescribeLine(const Core& core, SiteId site, SiteId from);

// "core 1 of device 2", or as much of that as tells it from the others. May be empty.
std::string DescribeCore(int device, int core);
const std::vector<SourceLocation>& FramesOf(const Core& core, SiteId site);

// Adds the site's line, with its core and grid point, and the lines that called it.
void AddLabel(Finding& finding, const Core& core, ProgramPoint point, const std::string& text);
// For a point whose site is a global one.
void AddLabel(Finding& finding, ProgramPoint point, const std::string& text);
// Unless a label is there already.
void AddCallSite(Finding& finding, const Core& core);
// Adds what the buffer is, and where a scoped one is allocated.
void AddBuffer(Finding& finding, const Core& core, const BufferSpec& buffer);

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_MACHINE_WORDING_H_
