#include "python/native/binding/chips.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "target/chips.h"

namespace nb = nanobind;

namespace smalti::python {

void BindChips(nb::module_& m) {
  nb::class_<Fitted>(m, "Fitted")
      .def_rw("hbm_share", &Fitted::hbm_share)
      .def_rw("dma_seconds", &Fitted::dma_seconds)
      .def_rw("overlap", &Fitted::overlap)
      .def_rw("model_scale", &Fitted::model_scale)
      .def_rw("schedule_scale", &Fitted::schedule_scale)
      .def_rw("xla_hbm_share", &Fitted::xla_hbm_share)
      .def_rw("xla_op_seconds", &Fitted::xla_op_seconds);
  nb::class_<Calibrated>(m, "Calibrated")
      .def_rw("step_latencies", &Calibrated::step_latencies)
      .def_rw("random_cycles", &Calibrated::random_cycles)
      .def_rw("later_hop_seconds", &Calibrated::later_hop_seconds)
      .def_rw("sparse_launch_seconds", &Calibrated::sparse_launch_seconds)
      .def_rw("sort_cycles", &Calibrated::sort_cycles)
      .def_rw("narrow_row_cycles", &Calibrated::narrow_row_cycles);
  nb::class_<Figures>(m, "Figures")
      .def_ro("hertz", &Figures::hertz)
      .def_ro("hbm_bytes_per_second", &Figures::hbm_bytes_per_second)
      .def_ro("link_bytes_per_second", &Figures::link_bytes_per_second)
      .def_prop_ro("flops_per_second", &Figures::flops_per_second)
      .def_prop_ro("int8_speed_up", [](const Figures& f) { return f.issue.int8_speed_up; })
      .def_prop_ro("float8_speed_up", [](const Figures& f) { return f.issue.float8_speed_up; })
      .def_rw("calibrated", &Figures::calibrated)
      .def_rw("fitted", &Figures::fitted);
  nb::class_<Chip>(m, "Chip")
      .def_ro("name", &Chip::name)
      .def_ro("device_kind", &Chip::device_kind)
      .def_ro("generation", &Chip::generation)
      .def_ro("cores_per_chip", &Chip::cores_per_chip)
      .def_ro("cores_per_device", &Chip::cores_per_device)
      .def_ro("vmem_bytes", &Chip::vmem_bytes)
      .def_ro("default_scoped_vmem_bytes", &Chip::default_scoped_vmem_bytes)
      .def_ro("hbm_bytes", &Chip::hbm_bytes)
      .def_ro("usable_hbm_bytes", &Chip::usable_hbm_bytes)
      .def_ro("product_name", &Chip::product_name)
      .def_ro("cloud_name", &Chip::cloud_name)
      .def_ro("libtpu_family", &Chip::libtpu_family)
      .def_ro("has_one_chip_slice", &Chip::has_one_chip_slice)
      .def_ro("pci_device_id", &Chip::pci_device_id);
  m.def("chips", [] { return std::vector<Chip>(AllChips().begin(), AllChips().end()); });
  // A copy, since the fit changes its constants.
  m.def("figures_of", [](const Chip& chip) {
    return chip.figures != nullptr ? std::optional(*chip.figures) : std::nullopt;
  });
  m.attr("HOP_SECONDS") = kFirstHopSeconds;
  m.attr("MOST_HBM_SHARE") = kMostHbmShare;
}

}  // namespace smalti::python
