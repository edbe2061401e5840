#include "python/native/ffi/notes.h"

#include <mutex>

#include "absl/container/flat_hash_map.h"
#include "python/native/ffi/buffers.h"
#include "python/native/ffi/handlers.h"
#include "xla/ffi/api/ffi.h"

namespace smalti::python {
namespace {

namespace ffi = xla::ffi;

struct Notebook {
  std::mutex mutex;
  absl::flat_hash_map<int64_t, Notes> by_prediction;
};

Notebook& TheNotebook() {
  static auto* const notebook = new Notebook;  // XLA's threads may outlive static destructors.
  return *notebook;
}

ffi::Error Handle(int32_t device, ffi::RemainingArgs operands, ffi::RemainingRets /*results*/,
                  int64_t prediction, int64_t place) {
  std::vector<std::string> copies;
  for (size_t i = 0; i < operands.size(); ++i) {
    const auto buffer = operands.get<ffi::AnyBuffer>(i);
    if (!buffer) return buffer.error();
    const std::optional<interp::ElementType> type = ElementTypeOf(*buffer);
    if (!type) return ffi::Error::InvalidArgument("no kernel takes an operand of this type");
    // XLA's own size is too large for the types that it packs.
    const int bits = BitsOf(*type) == 1 ? 8 : BitsOf(*type);
    copies.emplace_back(static_cast<const char*>(buffer->untyped_data()),
                        (buffer->element_count() * bits + 7) / 8);
  }
  const std::scoped_lock lock(TheNotebook().mutex);
  std::vector<Visits>& visits = TheNotebook().by_prediction[prediction][{place, device}];
  if (visits.empty() || visits.back().operands != copies) visits.push_back({std::move(copies), 0});
  ++visits.back().count;
  return ffi::Error::Success();
}

XLA_FFI_DEFINE_HANDLER(kHandler, Handle,
                       ffi::Ffi::Bind()
                           .Ctx<ffi::DeviceOrdinal>()
                           .RemainingArgs()
                           .RemainingRets()
                           .Attr<int64_t>("prediction")
                           .Attr<int64_t>("place"));

}  // namespace

void* NoteHandler() { return reinterpret_cast<void*>(kHandler); }

Notes TakeNotes(int64_t prediction) {
  const std::scoped_lock lock(TheNotebook().mutex);
  auto entry = TheNotebook().by_prediction.extract(prediction);
  return entry ? std::move(entry.mapped()) : Notes();
}

}  // namespace smalti::python
