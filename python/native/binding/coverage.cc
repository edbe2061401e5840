#include "python/native/binding/coverage.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "interp/machine/program.h"
#include "python/native/process/coverage_store.h"
#include "python/native/process/program_cache.h"
#include "python/native/process/text.h"

namespace nb = nanobind;

namespace smalti::python {
namespace {

nb::tuple StackAt(const interp::Program& program, interp::SiteId site) {
  nb::list frames;
  for (const interp::SourceLocation& frame : program.sites[site])
    frames.append(nb::make_tuple(Text(frame.file), frame.line, frame.column));
  return nb::tuple(frames);
}

nb::list BlocksOf(std::string_view digest, std::string_view source, std::string_view name,
                  const Chip& chip) {
  const interp::Planned planned = [&] {
    const nb::gil_scoped_release released;
    return PlanCached(digest, source, name, *FindChip(chip.name), {.counted = true});
  }();
  nb::list blocks;
  const auto* program = std::get_if<0>(&planned);
  if (program == nullptr) return blocks;
  for (const interp::CountedBlock& block : (*program)->counted_blocks) {
    nb::list stacks;
    for (const interp::SiteId site : block.sites) stacks.append(StackAt(**program, site));
    const bool is_branch = block.branch != interp::kCallSite;
    blocks.append(nb::make_tuple(
        block.parent, is_branch ? StackAt(**program, block.branch) : nb::tuple(), stacks));
  }
  return blocks;
}

}  // namespace

void BindCoverage(nb::module_& m) {
  m.def("blocks_of", BlocksOf);
  m.def("take_block_counts", TakeBlockCounts);
}

}  // namespace smalti::python
