#include "interp/machine/message.h"

#include "interp/base/stable_hash.h"

namespace smalti::interp {

uint64_t LayoutOf(const BufferSpec& buffer) {
  uint64_t layout = Mix(Mix(static_cast<uint64_t>(buffer.space), BitsOf(buffer.type)),
                        buffer.counts_bytes ? 1 : 0);
  for (const int64_t size : buffer.shape) layout = Mix(layout, size);
  return layout;
}

void DmaPayload::Allocate(bool tainted) {
  own_data = Storage(Product(shape) * element_bytes);
  own_taints = tainted ? Storage(Product(shape) * sizeof(Taint)) : Storage();
  data = own_data.data();
  taints = tainted ? own_taints.data<Taint>() : nullptr;
  strides = DenseStrides(shape);
  lender = nullptr;
}

void DmaPayload::Detach() {
  if (lender == nullptr) return;
  const Elements lent = *this;
  Allocate(false);
  CopyElements(element_bytes, shape, *this, lent);
}

}  // namespace smalti::interp
