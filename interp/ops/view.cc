#include "interp/ops/view.h"

#include "interp/machine/core.h"

namespace smalti::interp::ops {

namespace {

Ref& Derive(Core& core, Slot source, Slot result) {
  Ref& view = core.ref(result);
  view.SetTo(core.ref(source));
  return view;
}

}  // namespace

void Allocate::Run(Core& core) const {
  core.Allocate(local);
  core.Bind(result, core.local(local));
}

void Free::Run(Core& core) const { core.Free(local); }

void Overlay::Run(Core& core) const {
  for (const std::vector<Slot>& group : groups) {
    std::vector<Buffer*> others;
    for (const std::vector<Slot>& other : groups) {
      for (const Slot slot : other) {
        Buffer* buffer = core.ref(slot).buffer;
        if (&other != &group && !buffer->spec->shape_only) others.push_back(buffer);
      }
    }
    for (const Slot slot : group) {
      Buffer& buffer = *core.ref(slot).buffer;
      // A scalar store to a buffer that nothing watches takes a shortcut.
      if (buffer.overlaid.empty() && !others.empty()) ++buffer.watchers;
      buffer.overlaid = others;
    }
  }
}

void Slice::Run(Core& core) const {
  Ref& view = Derive(core, source, result);
  for (int axis = 0; axis < view.rank; ++axis) {
    const ScalarValue start = core.scalar(starts[axis]);
    const ScalarValue size = core.scalar(sizes[axis]);
    view.Slice(axis, start.AsInt(), size.AsInt());
    view.taint = std::max(view.taint, start.taint);
    view.size_taint = std::max(view.size_taint, size.taint);
  }
  if (squeezed_axes != 0) view.Squeeze(squeezed_axes);
}

void Squeeze::Run(Core& core) const { Derive(core, source, result).Squeeze(axes); }

void ReshapeRef::Run(Core& core) const {
  if (!Derive(core, source, result).Reshape(shape)) {
    core.log().Unsupported("a reshape of a ref that joins axes with gaps between them");
  }
}

void BitcastRef::Run(Core& core) const {
  if (!Derive(core, source, result).Bitcast(type)) {
    core.log().Unsupported("a bitcast of a ref whose rows do not start on whole words");
  }
}

void PadRef::Run(Core& core) const {
  Ref& view = Derive(core, source, result);
  for (int axis = 0; axis < view.rank; ++axis) {
    if (shape[axis] >= 0) view.Pad(axis, shape[axis]);
  }
}

}  // namespace smalti::interp::ops
