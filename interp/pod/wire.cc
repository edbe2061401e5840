#include "interp/pod/wire.h"

#include <cereal/archives/binary.hpp>
#include <cereal/types/memory.hpp>
#include <cereal/types/string.hpp>
#include <cereal/types/vector.hpp>
#include <sstream>
#include <utility>

#include "interp/exec/portable_site.h"

namespace smalti::interp {

namespace {

constexpr uint32_t kWireVersion = 2;

using Out = cereal::BinaryOutputArchive;
using In = cereal::BinaryInputArchive;

}  // namespace

// cereal finds these by name.
// NOLINTBEGIN(readability-identifier-naming, misc-use-internal-linkage)

void save(Out& out, const Dims& dims) { out(std::vector<int64_t>(dims.begin(), dims.end())); }

void load(In& in, Dims& dims) {
  std::vector<int64_t> values;
  in(values);
  if (values.size() > kMaxRank + 1) throw cereal::Exception("too many axes");
  dims = Dims(values);
}

void serialize(auto& ar, SourceLocation& v) { ar(v.file, v.line, v.column, v.end_column); }

// A site's id means nothing in another process.
void save(Out& out, const Moment& moment) {
  out(moment.device, moment.core, moment.step, IsPortable(moment.site));
  if (!IsPortable(moment.site)) return;
  const PortableSite& site = PortableSiteWith(moment.site);
  out(site.frames, site.grid);
}

void load(In& in, Moment& moment) {
  bool has_site = false;
  in(moment.device, moment.core, moment.step, has_site);
  if (!has_site) return;
  PortableSite site;
  in(site.frames, site.grid);
  moment.site = IdOf(std::move(site));
}

void save(Out& out, const Parcel& parcel) {
  Parcel dense = parcel;
  dense.Detach();
  const int64_t count = Product(dense.shape);
  out(dense.element_bytes, dense.shape, dense.taints != nullptr,
      cereal::binary_data(dense.data, count * dense.element_bytes));
  if (dense.taints != nullptr) out(cereal::binary_data(dense.taints, count * sizeof(Taint)));
}

void load(In& in, Parcel& parcel) {
  bool tainted = false;
  in(parcel.element_bytes, parcel.shape, tainted);
  parcel.Allocate(tainted);
  const int64_t count = Product(parcel.shape);
  in(cereal::binary_data(parcel.data, count * parcel.element_bytes));
  if (tainted) in(cereal::binary_data(parcel.taints, count * sizeof(Taint)));
}

void serialize(auto& ar, Label& v) { ar(v.location, v.text); }
void serialize(auto& ar, Finding& v) {
  ar(v.kind, v.severity, v.kernel, v.message, v.context, v.labels, v.notes, v.help,
     v.accepted_because, v.device);
}
void serialize(auto& ar, Stamp& v) { ar(v.agent, v.time); }
void serialize(auto& ar, Clock& v) { ar(v.times); }
void serialize(auto& ar, CallId& v) { ar(v.kernel, v.count); }
void serialize(auto& ar, CoreId& v) { ar(v.device, v.core); }
void serialize(auto& ar, BufferAddress& v) { ar(v.kind, v.index, v.layout); }
void serialize(auto& ar, SemaphoreAddress& v) { ar(v.buffer, v.index, v.key); }
void serialize(auto& ar, Place& v) {
  ar(v.type, v.region.offset, v.region.shape, v.region.strides, v.pitch);
}
void serialize(auto& ar, Provenance& v) {
  ar(v.number, v.unwaited, v.many_unwaited, v.source, v.wants_receipt, v.stray_signal);
}
void serialize(auto& ar, Transfer& v) { ar(v.buffer, v.written, v.filled, v.parcel, v.provenance); }
void serialize(auto& ar, Message& v) {
  ar(v.kind, v.from, v.to, v.call, v.sent, v.clock, v.known_at_entry, v.semaphore, v.amount,
     v.transfer, v.landed, v.arrives_at);
}
void serialize(auto& ar, Waiter& v) {
  ar(v.core, v.kernel, v.at, v.called_at, v.at_entry, v.semaphore, v.name, v.counts_bytes,
     v.polling, v.wants, v.holds, v.received, v.last_signal);
}
void serialize(auto& ar, Promise& v) { ar(v.from, v.to, v.semaphore, v.at); }
void serialize(auto& ar, Terms& v) { ar(v.run, v.devices, v.hosts, v.seed, v.timeout_seconds); }
void serialize(auto& ar, Standing& v) {
  ar(v.device, v.phase, v.calls, v.call, v.awaits_other_calls, v.awaits_late_data, v.is_beckoned,
     v.holds_mail, v.has_been_there);
}
void serialize(auto& ar, Frame& v) {
  ar(v.terms, v.standings, v.messages, v.mailed, v.at_entry, v.errors, v.testimony.waiters,
     v.testimony.promises, v.stalled_seconds, v.idle_seconds, v.broke_off);
}

// NOLINTEND(readability-identifier-naming, misc-use-internal-linkage)

std::string Encode(const Frame& frame) {
  std::ostringstream stream;
  Out{stream}(kWireVersion, frame);
  return std::move(stream).str();
}

namespace {

template <typename Item>
std::optional<Item> DecodeFirst(const std::string& bytes) {
  std::istringstream stream(bytes);
  In in(stream);
  try {
    uint32_t version = 0;
    in(version);
    if (version != kWireVersion) return std::nullopt;
    Item item;
    in(item);
    return item;
  } catch (const cereal::Exception&) {
    return std::nullopt;
  }
}

}  // namespace

std::optional<Frame> Decode(const std::string& bytes) { return DecodeFirst<Frame>(bytes); }

std::optional<Terms> DecodeTerms(const std::string& bytes) {
  constexpr size_t kMostBytes = size_t{1} << 20;  // Enough for 100,000 devices.
  return DecodeFirst<Terms>(bytes.substr(0, kMostBytes));
}

}  // namespace smalti::interp
