// Every op. Each description has numbered constraints and one example. The example is the end of a
// kernel's body, unless it holds a whole kernel; docs/ops.md says which values it may use.
include "dialect/kernel_ops.td"
include "dialect/memory_ops.td"
include "dialect/sync_ops.td"
include "dialect/vector_ops.td"
include "dialect/mxu_ops.td"
include "dialect/sparse_ops.td"
include "dialect/debug_ops.td"
