#include "python/native/binding/findings.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "interp/diagnostics/acceptance.h"
#include "interp/pod/wire.h"
#include "python/native/process/finding_store.h"
#include "python/native/process/job.h"
#include "python/native/process/listener.h"
#include "python/native/process/run_settings.h"
#include "python/native/process/text.h"

namespace nb = nanobind;

namespace smalti::python {
namespace {

using interp::Finding;
using interp::FindingKind;
using interp::Label;
using interp::Severity;

Finding MakeFinding(std::string_view kind, bool is_error, std::string kernel, std::string message,
                    std::vector<Label> labels, std::string help) {
  const std::optional<FindingKind> known = interp::FindingKindNamed(kind);
  if (!known) throw nb::value_error("no such kind of finding");
  return {.kind = *known,
          .severity = is_error ? Severity::kError : Severity::kWarning,
          .kernel = std::move(kernel),
          .message = std::move(message),
          .labels = std::move(labels),
          .help = std::move(help)};
}

template <typename Item>
Item ValueOrRaise(absl::StatusOr<Item> parsed) {
  if (!parsed.ok()) throw nb::value_error(std::string(parsed.status().message()).c_str());
  return *std::move(parsed);
}

template <Delivery kDelivery>
void Record(const Finding& finding, std::string tpu, int32_t device) {
  const FindingSource source{.tpu = std::move(tpu), .device = device};
  if (!finding.accepted_because.empty()) {
    FindingStore::Get().AddAccepted(finding, source);
  } else if (FindingStore::Get().Add(finding, source, kDelivery)) {
    NotifyFinding({.finding = finding, .source = source});
  }
}

void RecordLeftoverBarriers(const std::string& tpu) {
  std::vector<Finding> findings;
  {
    const nb::gil_scoped_release released;
    findings = ThePod().LeftoverBarriers();
  }
  for (Finding& finding : findings) {
    if (finding.accepted_because.empty()) AcceptByBaseline(finding);
    Record<Delivery::kFailed>(finding, tpu, finding.device);
  }
}

// `accepted` has one item on each line. The finding gets the reason, or a note on a near miss.
bool Accept(Finding& finding, std::string_view accepted) {
  interp::RunOptions options;
  const absl::Status status = AddAcceptedAndBreakpoints(accepted, "", options);
  if (!status.ok()) throw nb::value_error(std::string(status.message()).c_str());
  finding.accepted_because = ReasonToAccept(finding, options.accepted).value_or("");
  return !finding.accepted_because.empty() || AcceptByBaseline(finding);
}

void Unpickle(Finding& finding, const nb::bytes& bytes) {
  std::optional<Finding> decoded = interp::DecodeFinding({bytes.c_str(), bytes.size()});
  if (!decoded) throw nb::value_error("the finding is from another release of Smalti");
  new (&finding) Finding(*std::move(decoded));
}

nb::bytes Pickle(const Finding& finding) {
  const std::string bytes = interp::Encode(finding);
  return nb::bytes(bytes.data(), bytes.size());
}

}  // namespace

Label LabelAt(const SourceFrame& frame, std::string text) {
  const int end_column = frame.endLine == frame.line ? frame.endColumn : 0;
  return {.location = {frame.file, frame.line, frame.column, end_column}, .text = std::move(text)};
}

void BindFindings(nb::module_& m) {
  nb::class_<SourceFrame>(m, "Frame")
      .def(nb::init<std::string, int, int, int, int>())
      .def_prop_ro("file", [](const SourceFrame& frame) { return Text(frame.file); })
      .def_ro("line", &SourceFrame::line)
      .def_ro("column", &SourceFrame::column);
  nb::class_<SourceError>(m, "SourceError")
      .def_prop_ro("message", [](const SourceError& error) { return Text(error.message); })
      .def_ro("frames", &SourceError::frames, nb::rv_policy::copy);
  nb::class_<Label>(m, "Label")
      .def("__init__", [](Label* self, const SourceFrame& frame,
                          std::string text) { new (self) Label(LabelAt(frame, std::move(text))); })
      .def_prop_ro("file", [](const Label& label) { return Text(label.location.file); })
      .def_prop_ro("line", [](const Label& label) { return label.location.line; })
      .def_prop_ro("column", [](const Label& label) { return label.location.column; });
  nb::class_<Finding>(m, "Finding")
      .def_prop_ro("kind", [](const Finding& finding) { return NameOf(finding.kind); })
      .def_prop_ro("is_error",
                   [](const Finding& finding) { return finding.severity == Severity::kError; })
      .def_prop_ro("kernel", [](const Finding& finding) { return Text(finding.kernel); })
      .def_prop_ro("message", [](const Finding& finding) { return Text(finding.message); })
      .def_prop_ro("accepted_because",
                   [](const Finding& finding) { return Text(finding.accepted_because); })
      .def_ro("labels", &Finding::labels, nb::rv_policy::copy)
      .def_ro("grid_point", &Finding::grid_point)
      .def("add_note",
           [](Finding& finding, std::string note) { finding.notes.push_back(std::move(note)); })
      .def("__getstate__", Pickle)
      .def("__setstate__", Unpickle)
      .def("render",
           [](const Finding& finding, bool color) { return Text(Render(finding, color)); });
  m.def("make_finding", MakeFinding);
  m.def("can_be_accepted", [](std::string_view kind) {
    const std::optional<FindingKind> known = interp::FindingKindNamed(kind);
    return known && CanBeAccepted(*known);
  });
  m.def("check_acceptance",
        [](std::string_view text) { ValueOrRaise(interp::ParseAcceptance(text)); });
  m.def("check_breakpoint", [](std::string_view text) { ValueOrRaise(ParseBreakpoint(text)); });
  m.def("register_source", interp::RegisterSource);
  m.def("parse_checks",
        [](std::string_view text) { return ValueOrRaise(interp::ParseChecks(text)).to_ullong(); });
  m.def("default_checks", [] { return interp::DefaultChecks().to_ullong(); });
}

void BindFindingStore(nb::module_& m) {
  nb::class_<Entry>(m, "Entry")
      .def_ro("finding", &Entry::finding)
      .def_ro("unseen", &Entry::unseen)
      .def_ro("was_raised", &Entry::was_raised)
      .def_prop_ro("tpu", [](const Entry& entry) { return entry.source.tpu; })
      .def_prop_ro("device", [](const Entry& entry) { return entry.source.device; });
  nb::class_<KernelCalls>(m, "KernelCalls")
      .def_ro("name", &KernelCalls::name)
      .def_ro("tpu", &KernelCalls::tpu)
      .def_ro("calls", &KernelCalls::calls);
  m.def("record", Record<Delivery::kRaised>, nb::arg(), nb::arg(), nb::arg("device") = 0);
  m.def("record_unseen", Record<Delivery::kFailed>, nb::arg(), nb::arg(), nb::arg("device") = 0);
  m.def("accept", Accept);
  m.def("is_accepted",
        [](Finding finding, std::string_view accepted) { return Accept(finding, accepted); });
  m.def("set_has_baseline", SetHasBaseline);
  m.def("count_calls", [](const std::string& kernel, std::string_view tpu, int64_t calls) {
    FindingStore::Get().CountCalls(kernel, tpu, calls);
  });
  m.def("set_forwards", [](bool forwards) { FindingStore::Get().SetForwards(forwards); });
  m.def("take_news", [] {
    FindingStore::News news = FindingStore::Get().TakeNews();
    return std::pair(std::move(news.entries), std::move(news.kernels));
  });
  m.def("record_leftover_barriers", RecordLeftoverBarriers);
  m.def("mark_seen",
        [](std::string_view message) { return FindingStore::Get().MarkSeen(message); });
  m.def("take_deferred", [] { return Text(FindingStore::Get().TakeDeferred()); });
  m.def("entries", [] { return FindingStore::Get().Entries(); });
  m.def("accepted", [] { return FindingStore::Get().Accepted(); });
  m.def("kernels", [] { return FindingStore::Get().Kernels(); });
  m.def("races_found", [] { return FindingStore::Get().RacesFound(); });
  m.def("show_warnings_again", [] { FindingStore::Get().ShowWarningsAgain(); });
  m.def("clear", [] {
    FindingStore::Get().Clear();
    ThePod().Forget();
  });
}

}  // namespace smalti::python
