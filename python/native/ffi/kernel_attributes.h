// The attributes of a kernel's custom call. They carry the kernel and every option, because JAX's
// compilation cache outlives the process.
#ifndef SMALTI_PYTHON_NATIVE_FFI_KERNEL_ATTRIBUTES_H_
#define SMALTI_PYTHON_NATIVE_FFI_KERNEL_ATTRIBUTES_H_

#include <cstdint>
#include <string_view>

#include "xla/ffi/api/ffi.h"

namespace smalti::python {

using Integers = xla::ffi::Span<const int64_t>;

struct KernelAttributes {
  std::string_view kernel;  // In the dialect's text.
  std::string_view digest;  // Of `kernel`.
  std::string_view name;
  std::string_view tpu;
  int64_t checks;  // A CheckSet.
  bool exact;
  bool rough;
  bool gathers_wrap;
  int64_t threads;  // 0 for as many as there are cores.
  int64_t device_count;
  std::string_view accepted;  // This and the next have one item on each line.
  std::string_view breakpoints;
  int64_t seed;
  int64_t timeout_ms;
  Integers devices;  // In the mesh's order: each device's number, and its host.
  Integers hosts;
  Integers torus;           // As a Torus takes it.
  bool follows_collective;  // XLA may have ordered the devices since the call before.
  int64_t cores;            // These five are an InterpretParamsCompat.
  bool zeroed;
  bool stray_reads;
  bool padded_bounds;
  bool races_warn;
  bool profiled;
  Integers schedule;  // libtpu's cycles, if it was asked.
  bool keep_going;    // An error is recorded, and not raised.
  bool in_baseline;   // Some of the kernel's findings are.
  bool counts_blocks;
  int64_t time_limit_ms;  // 0 for none.
  Integers unfilled;      // See RunOptions.
};

}  // namespace smalti::python

// In the order of the struct's members.
XLA_FFI_REGISTER_STRUCT_ATTR_DECODING(
    smalti::python::KernelAttributes, StructMember<std::string_view>("kernel"),
    StructMember<std::string_view>("digest"), StructMember<std::string_view>("name"),
    StructMember<std::string_view>("tpu"), StructMember<int64_t>("checks"),
    StructMember<bool>("exact"), StructMember<bool>("rough"), StructMember<bool>("gathers_wrap"),
    StructMember<int64_t>("threads"), StructMember<int64_t>("device_count"),
    StructMember<std::string_view>("accepted"), StructMember<std::string_view>("breakpoints"),
    StructMember<int64_t>("seed"), StructMember<int64_t>("timeout_ms"),
    StructMember<smalti::python::Integers>("devices"),
    StructMember<smalti::python::Integers>("hosts"),
    StructMember<smalti::python::Integers>("torus"), StructMember<bool>("follows_collective"),
    StructMember<int64_t>("cores"), StructMember<bool>("zeroed"), StructMember<bool>("stray_reads"),
    StructMember<bool>("padded_bounds"), StructMember<bool>("races_warn"),
    StructMember<bool>("profiled"), StructMember<smalti::python::Integers>("schedule"),
    StructMember<bool>("keep_going"), StructMember<bool>("in_baseline"),
    StructMember<bool>("counts_blocks"), StructMember<int64_t>("time_limit_ms"),
    StructMember<smalti::python::Integers>("unfilled"));

#endif  // SMALTI_PYTHON_NATIVE_FFI_KERNEL_ATTRIBUTES_H_
