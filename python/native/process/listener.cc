#include "python/native/process/listener.h"

#include <nanobind/nanobind.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <atomic>
#include <csignal>

#include "interp/diagnostics/acceptance.h"
#include "python/native/process/profile_dict.h"
#include "python/native/process/progress_bar.h"
#include "python/native/process/text.h"

namespace nb = nanobind;

namespace smalti::python {
namespace {

std::atomic<PyObject*> listener = nullptr;
std::atomic<bool> has_baseline = false;

// A background job ignores SIGINT, and Python then drops a simulated one too.
void InterruptMainThread() {
  if (PyOS_getsig(SIGINT) != SIG_IGN) return PyErr_SetInterrupt();
  Py_AddPendingCall([](void*) { return PyErr_SetNone(PyExc_KeyboardInterrupt), -1; }, nullptr);
}

template <typename Call>
void Notify(Call call) {
  PyObject* target = listener;
  if (target == nullptr) return;
  const nb::gil_scoped_acquire gil;
  try {
    call(nb::handle(target));
  } catch (nb::python_error& error) {
    // No exception can pass through XLA, so Ctrl-C is made pending again.
    if (error.matches(PyExc_KeyboardInterrupt)) {
      InterruptMainThread();
    } else {
      error.discard_as_unraisable(target);
    }
  }
}

}  // namespace

void SetListener(void* object) { listener = static_cast<PyObject*>(object); }

void NotifyPrint(std::string_view line) {
  ProgressBar::Erase();
  Notify([&](nb::handle target) { target.attr("on_print")(Text(line)); });
}

void NotifyFinding(const Entry& entry) {
  Notify([&](nb::handle target) { target.attr("on_finding")(Entry(entry)); });
}

bool NotifyPause(const interp::Pause& pause) {
  bool goes_on = false;
  Notify([&](nb::handle target) {
    target.attr("on_pause")(nb::cast(pause, nb::rv_policy::copy));
    goes_on = true;
  });
  return goes_on;
}

void NotifyBreakpointFound(std::string_view breakpoint) {
  Notify([&](nb::handle target) { target.attr("on_breakpoint_found")(Text(breakpoint)); });
}

void NotifyHostEnded(int32_t host, std::string_view how) {
  Notify([&](nb::handle target) { target.attr("on_host_ended")(host, how); });
}

void NotifyProfile(std::string_view digest, std::string_view tpu, int32_t device,
                   const interp::Program& program, const interp::Profile& profile) {
  Notify([&](nb::handle target) {
    target.attr("on_profile")(digest, tpu, device, Describe(program, profile));
  });
}

void NotifyKernel() {
  Notify([](nb::handle target) { target.attr("on_kernel")(); });
}

void NotifyCallEnded() {
  Notify([](nb::handle target) { target.attr("on_call_ended")(); });
}

void NotifySignal(int signal) {
  Notify([&](nb::handle target) { target.attr("on_signal")(signal); });
}

void SetHasBaseline(bool has) { has_baseline = has; }

bool AcceptByBaseline(interp::Finding& finding) {
  if (!has_baseline || !CanBeAccepted(finding.kind)) return false;
  Notify([&](nb::handle target) {
    finding.accepted_because =
        nb::cast<std::string>(target.attr("reason_in_baseline")(interp::Finding(finding)));
  });
  return !finding.accepted_because.empty();
}

}  // namespace smalti::python
