#include "python/native/binding/tracing.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <bit>
#include <cstring>
#include <memory>

#include "interp/machine/program.h"
#include "interp/memory/strided.h"
#include "interp/plan/plan.h"
#include "interp/provenance/tape.h"
#include "interp/simd/scalar.h"
#include "python/native/binding/standalone.h"
#include "python/native/process/run_settings.h"
#include "python/native/process/text.h"

namespace nb = nanobind;

namespace smalti::python {
namespace {

using interp::NodeId;

struct TracedKernel {
  std::shared_ptr<const interp::Program> program;
};

struct TracedRun {
  std::shared_ptr<const interp::Program> program;
  interp::Tape tape;
};

// Arrays cross as bytes, which NumPy views.
template <typename T>
std::vector<T> Unpacked(const nb::bytes& bytes) {
  std::vector<T> values(bytes.size() / sizeof(T));
  if (!values.empty()) std::memcpy(values.data(), bytes.data(), values.size() * sizeof(T));
  return values;
}

template <typename T>
nb::bytes Packed(const std::vector<T>& values) {
  return nb::bytes(values.data(), values.size() * sizeof(T));
}

template <typename Range>
nb::tuple TupleOf(const Range& values) {
  nb::list list;
  for (const auto& value : values) list.append(value);
  return nb::tuple(list);
}

// The innermost frame of each.
nb::tuple LinesOf(const interp::Program& program, const std::vector<interp::SiteId>& sites) {
  nb::list lines;
  for (const interp::SiteId site : sites) {
    if (const auto& frames = program.sites[site]; !frames.empty())
      lines.append(nb::make_tuple(Text(frames[0].file), frames[0].line));
  }
  return nb::tuple(lines);
}

nb::tuple TypesOf(const std::vector<interp::FlowValue>& values) {
  nb::list types;
  for (const interp::FlowValue& value : values) {
    types.append(
        nb::make_tuple(TupleOf(value.type->shape), BitsOf(value.type->element), value.is_uniform));
  }
  return nb::tuple(types);
}

nb::tuple DescribeFlow(const interp::Program& program, const interp::Flow& flow) {
  nb::list operand_lines;
  for (const auto& sites : flow.operand_sites) operand_lines.append(LinesOf(program, sites));
  return nb::make_tuple(flow.op, LinesOf(program, {flow.site}), TypesOf(flow.operands),
                        TypesOf(flow.results), flow.attributes,
                        LinesOf(program, flow.address_sites), nb::tuple(operand_lines),
                        LinesOf(program, flow.guard_sites), Text(flow.buffer));
}

nb::tuple DescribeNode(const TracedRun& run, NodeId id) {
  const interp::TapeNode& node = run.tape.node(id);
  nb::object access = nb::none();
  if (const interp::TapeAccess* at = node.access.get()) {
    access = nb::make_tuple(at->buffer, at->offset, TupleOf(at->shape), TupleOf(at->strides),
                            TupleOf(at->skipped), TupleOf(at->whole_shape), at->pitch, at->bits,
                            Packed(at->offsets));
  }
  const interp::Dims point = node.step < 0 ? interp::Dims() : IndexAt(node.step, run.tape.grid);
  return nb::make_tuple(static_cast<int>(node.kind), reinterpret_cast<intptr_t>(node.flow),
                        node.window, node.result, node.core.device, TupleOf(point),
                        TupleOf(node.inner.coordinates()), TupleOf(node.inputs),
                        TupleOf(node.overwritten), node.adds, !node.values.empty(), access);
}

nb::list DescribeBuffers(const TracedRun& run) {
  nb::list buffers;
  for (const interp::TapeBuffer& buffer : run.tape.buffers()) {
    const interp::BufferSpec& spec = *buffer.spec;
    const interp::ArrayPlan* array =
        buffer.array < 0 ? nullptr : &run.program->arrays[buffer.array];
    buffers.append(nb::make_tuple(Text(spec.name), TupleOf(spec.shape), BitsOf(spec.type),
                                  buffer.device,
                                  array != nullptr ? array->operand.value_or(-1) : -1,
                                  array != nullptr ? array->result.value_or(-1) : -1,
                                  array != nullptr && array->tiled_shape.has_value(),
                                  spec.pipeline != interp::PipelineRole::kNone, spec.has_slots));
  }
  return buffers;
}

// As doubles.
nb::bytes ValuesAt(const TracedRun& run, NodeId id, int operand, const nb::bytes& indices) {
  const interp::VectorValue dense = run.tape.node(id).values.at(operand).Densified();
  const interp::ValueType& type = *dense.type;
  std::vector<double> values;
  for (const int64_t index : Unpacked<int64_t>(indices)) {
    if (index < 0 || index >= type.count) throw nb::index_error("outside the operand");
    const interp::Lane lane =
        WidenScalar(type.element, interp::ReadWord(type.bytes(), dense.data, index));
    values.push_back(IsFloat(type.element) ? std::bit_cast<float>(lane)
                                           : static_cast<double>(static_cast<int32_t>(lane)));
  }
  return Packed(values);
}

nb::bytes WritersAt(const TracedRun& run, int32_t buffer, const nb::bytes& offsets) {
  const std::vector<NodeId>& all = run.tape.buffer(buffer).writers;
  std::vector<NodeId> writers;
  for (const int64_t offset : Unpacked<int64_t>(offsets))
    writers.push_back(all.empty() ? 0 : all.at(offset));
  return Packed(writers);
}

// Whether a write between the two nodes went to another part of the buffer than `write` did.
bool WritesElsewhere(const TracedRun& run, NodeId write, NodeId after, NodeId before) {
  const interp::TapeAccess& own = *run.tape.node(write).access;
  for (NodeId id = after + 1; id < before; ++id) {
    const interp::TapeNode& node = run.tape.node(id);
    if (node.kind == interp::TapeNode::Kind::kWrite && node.access->buffer == own.buffer &&
        node.access->offset != own.offset && node.inputs[0] != 0)
      return true;
  }
  return false;
}

// The nodes that `roots` of `earlier` depend on keep their operands' values.
std::variant<std::shared_ptr<TracedRun>, interp::Finding> RunTraced(
    const TracedKernel& kernel, const Chip& chip, std::string_view numerics, bool gathers_wrap,
    uint64_t seed, const OperandsByDevice& devices, const TracedRun* earlier,
    const std::vector<NodeId>& roots) {
  std::shared_ptr<TracedRun> run(
      new TracedRun{kernel.program, interp::Tape(earlier != nullptr ? earlier->tape.Upstream(roots)
                                                                    : interp::Tape::Selection())});
  const interp::RunOptions options{.chip = &chip,
                                   .numerics = numerics == "exact"   ? interp::Numerics::kExact
                                               : numerics == "rough" ? interp::Numerics::kRough
                                                                     : interp::Numerics::kTpu,
                                   .gathers_wrap = gathers_wrap,
                                   .checks = {},
                                   .threads = ThreadsFor(0, 1),
                                   .seed = seed,
                                   .print = [](std::string_view) {},
                                   .tape = &run->tape};
  if (std::optional<interp::Finding> error = RunAlone(*kernel.program, devices, options))
    return *std::move(error);
  return run;
}

std::variant<TracedKernel, interp::Finding> PlanTraced(std::string_view source,
                                                       std::string_view name) {
  interp::Planned planned =
      interp::Plan(source, name, {.instrumentation = interp::Instrumentation::kTracing});
  if (auto* finding = std::get_if<interp::Finding>(&planned)) return std::move(*finding);
  return TracedKernel{std::get<0>(std::move(planned))};
}

}  // namespace

void BindTracing(nb::module_& m) {
  nb::class_<TracedRun>(m, "TracedRun")
      .def_prop_ro("is_full", [](const TracedRun& run) { return run.tape.is_full(); })
      .def("buffers", DescribeBuffers)
      .def("node", DescribeNode)
      .def("values_at", ValuesAt)
      .def("writers_at", WritersAt)
      .def("writes_elsewhere", WritesElsewhere);
  nb::class_<TracedKernel>(m, "TracedKernel")
      .def("flows",
           [](const TracedKernel& kernel) {
             nb::dict flows;
             for (const interp::Flow* flow : kernel.program->flows)
               flows[nb::int_(reinterpret_cast<intptr_t>(flow))] =
                   DescribeFlow(*kernel.program, *flow);
             return flows;
           })
      .def("index_maps",
           [](const TracedKernel& kernel) {
             nb::list windows;
             const interp::Program& program = *kernel.program;
             for (const interp::WindowPlan& window : program.windows) {
               nb::list lines;  // The map's own, and then those of the functions that it calls.
               for (const interp::SourceLocation& at : program.sites[window.index_site]) {
                 if (window.index_site != interp::kCallSite)
                   lines.insert(0, nb::make_tuple(Text(at.file), at.line));
               }
               windows.append(nb::make_tuple(program.arrays[window.array].result.value_or(-1),
                                             TupleOf(window.spec.shape), nb::tuple(lines)));
             }
             return windows;
           })
      .def("run", RunTraced, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(),
           nb::arg().none(), nb::arg());
  m.def("plan_traced", PlanTraced, nb::call_guard<nb::gil_scoped_release>());
}

}  // namespace smalti::python
