#include "python/native/process/profile_dict.h"

#include <array>

#include "interp/machine/program.h"
#include "python/native/process/text.h"

namespace smalti::python {
namespace {

namespace nb = nanobind;

constexpr std::array kResourceNames = {"matrix",     "vector",         "load",   "store",
                                       "cross-lane", "transcendental", "scalar", "random"};
constexpr std::array kSpanKinds = {"compute", "stall", "fetch", "write", "send"};

nb::dict ByName(const interp::ByResource& values) {
  nb::dict named;
  for (size_t i = 0; i < values.size(); ++i) named[kResourceNames[i]] = values[i];
  return named;
}

nb::tuple PlaceOf(const interp::Program& program, interp::SiteId site) {
  const auto& frames = program.sites[program.sites[site].empty() ? interp::kCallSite : site];
  return frames.empty() ? nb::make_tuple("", 0)
                        : nb::make_tuple(Text(frames[0].file), frames[0].line);
}

nb::list WindowsOf(const interp::Program& program, const interp::Profile& profile) {
  nb::list windows;
  for (size_t i = 0; i < profile.window_bytes.size(); ++i) {
    const interp::WindowPlan& window = program.windows[i];
    const int bits = BitsOf(window.spec.type);
    windows.append(nb::make_tuple(Text(window.spec.name), window.output(), window.grid_axes,
                                  window.copies, bits, Product(window.spec.shape) * bits / 8,
                                  profile.window_bytes[i]));
  }
  return windows;
}

}  // namespace

nb::dict Describe(const interp::Program& program, const interp::Profile& profile) {
  const auto place = [&](interp::SiteId site) { return PlaceOf(program, site); };
  const interp::Program& whole = program.whole ? *program.whole : program;
  nb::list grid;
  for (const int64_t size : profile.grid) grid.append(size);
  nb::list lines;
  for (const auto& [site, seconds] : profile.lines)
    lines.append(nb::make_tuple(place(site), seconds.busy, seconds.stalled));
  nb::list live_lines;
  for (const interp::LiveValue& value : whole.live_values.largest)
    live_lines.append(PlaceOf(whole, value.made_at));
  nb::dict traffic;
  for (const auto& [ref, bytes] : profile.traffic)
    traffic[Text(ref)] =
        nb::make_tuple(bytes.fetched, bytes.fetched_again, bytes.never_read, bytes.written);
  nb::list spans;
  for (const interp::Span& span : profile.spans) {
    spans.append(nb::make_tuple(kSpanKinds[static_cast<size_t>(span.kind)], span.core,
                                place(span.site), span.step, span.begin, span.end, Text(span.ref)));
  }
  nb::dict described;
  described["kernel"] = Text(program.signature.name);
  described["site"] = place(interp::kCallSite);
  described["is_sparse"] = program.is_sparse();
  described["seconds"] = profile.seconds;
  described["is_dry"] = program.whole != nullptr;
  described["launch_seconds"] = profile.launch_seconds;
  described["path_seconds"] = profile.path_seconds;
  described["latency_seconds"] = profile.latency_seconds;
  described["matrix_at_peak"] = profile.matrix_seconds.at_peak;
  described["matrix_in_longer_blocks"] = profile.matrix_seconds.in_longer_blocks;
  described["matrix_in_narrower_type"] = profile.matrix_seconds.in_narrower_type;
  described["most_hops"] = profile.most_hops;
  described["grid"] = grid;
  described["windows"] = WindowsOf(program, profile);
  described["vmem_limit_bytes"] = program.vmem_limit_bytes.value_or(0);
  described["cores"] = profile.cores;
  described["steps"] = profile.steps;
  described["step_seconds"] = profile.step_seconds;
  described["busy_seconds"] = ByName(profile.busy_seconds);
  described["bound_seconds"] = ByName(profile.bound_seconds);
  described["dma_stall_seconds"] = profile.dma_stall_seconds;
  described["peer_stall_seconds"] = profile.peer_stall_seconds;
  described["hbm_seconds"] = profile.hbm_seconds;
  described["link_seconds"] = profile.link_seconds;
  described["flops"] = profile.flops;
  described["hbm_bytes"] = profile.hbm_bytes;
  described["link_bytes"] = profile.link_bytes;
  described["vmem_bytes"] = profile.vmem_bytes;
  described["spilled_bytes"] = whole.live_values.spilled_bytes;
  described["live_lines"] = live_lines;
  described["lines"] = lines;
  described["traffic"] = traffic;
  described["spans"] = spans;
  described["has_all_spans"] = profile.has_all_spans;
  return described;
}

}  // namespace smalti::python
