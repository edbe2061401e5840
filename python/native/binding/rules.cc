#include "python/native/binding/rules.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "dialect/rules/description.h"
#include "interp/checks/memory_limit.h"
#include "interp/machine/program.h"
#include "python/native/process/program_cache.h"

namespace nb = nanobind;

namespace smalti::python {
namespace {

using interp::MemoryFit;
using interp::Refusal;

std::vector<Refusal> RefusalsOf(std::string_view digest, std::string_view source,
                                std::string_view name, const Chip& chip) {
  // Python has copies of the chips, and the cache goes by their addresses.
  const interp::Planned planned = PlanCached(digest, source, name, *FindChip(chip.name));
  const auto* program = std::get_if<0>(&planned);
  return program != nullptr ? (*program)->refusals : std::vector<Refusal>();
}

MemoryFit MemoryFitOf(std::string_view digest, std::string_view source, std::string_view name,
                      const Chip& chip, int64_t scoped_vmem_bytes) {
  const interp::Planned planned = PlanCached(digest, source, name, *FindChip(chip.name));
  const auto* program = std::get_if<0>(&planned);
  return program != nullptr ? CheckMemory(**program, chip, scoped_vmem_bytes) : MemoryFit();
}

Refusal AsWarning(Refusal refusal, std::string note) {
  refusal.finding.severity = interp::Severity::kWarning;
  refusal.finding.notes.push_back(std::move(note));
  return refusal;
}

}  // namespace

void BindRules(nb::module_& m) {
  using rules::Description;
  nb::class_<Description>(m, "Rule")
      .def_ro("name", &Description::name)
      .def_ro("condition", &Description::condition)
      .def_ro("chips", &Description::chips)
      .def_ro("is_for_sparse_core", &Description::isForSparseCore)
      .def_ro("is_certain", &Description::isCertain)
      .def_ro("message", &Description::message)
      .def_ro("remedy", &Description::remedy)
      .def_ro("evidence", &Description::evidence)
      .def_ro("last_libtpu", &Description::lastLibtpu);
  m.def("rules", rules::describeRules);
  m.attr("NEWEST_JAX_OF_RULES") = rules::kNewestJax;

  nb::class_<Refusal>(m, "Refusal")
      .def_prop_ro("finding", &Refusal::WithAdvice)
      .def_ro("rule", &Refusal::rule)
      .def_ro("cites_op", &Refusal::cites_op)
      .def_ro("words", &Refusal::words)
      .def_prop_ro("has_unseen_index",
                   [](const Refusal& refusal) {
                     return refusal.index_values != nullptr && refusal.index_values->empty();
                   })
      .def("as_warning", AsWarning);
  m.def("refusals_of", RefusalsOf, nb::call_guard<nb::gil_scoped_release>());

  nb::class_<MemoryFit>(m, "MemoryFit")
      .def_ro("vmem_bytes", &MemoryFit::vmem_bytes)
      .def_ro("vmem_limit_bytes", &MemoryFit::vmem_limit_bytes)
      .def_ro("of_buffers", &MemoryFit::of_buffers)
      .def_ro("of_values", &MemoryFit::of_values);
  m.def("memory_fit_of", MemoryFitOf, nb::call_guard<nb::gil_scoped_release>());
}

}  // namespace smalti::python
