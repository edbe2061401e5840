#include "interp/pod/wire.h"

#include <cereal/archives/binary.hpp>
#include <cereal/types/memory.hpp>
#include <cereal/types/optional.hpp>
#include <cereal/types/string.hpp>
#include <cereal/types/vector.hpp>
#include <sstream>
#include <utility>

#include "interp/base/global_site.h"

namespace smalti::interp {

namespace {

constexpr uint32_t kWireVersion = 3;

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
void save(Out& out, const ProgramPoint& point) {
  out(point.device, point.core, point.step, point.inner.bits, IsGlobalSite(point.site));
  if (!IsGlobalSite(point.site)) return;
  const GlobalSite& site = GlobalSiteWith(point.site);
  out(site.frames, site.grid);
}

void load(In& in, ProgramPoint& point) {
  bool has_site = false;
  in(point.device, point.core, point.step, point.inner.bits, has_site);
  if (!has_site) return;
  GlobalSite site;
  in(site.frames, site.grid);
  point.site = IdOf(std::move(site));
}

void save(Out& out, const DmaPayload& payload) {
  DmaPayload dense = payload;
  dense.Detach();
  const int64_t count = Product(dense.shape);
  out(dense.element_bytes, dense.shape, dense.taints != nullptr,
      cereal::binary_data(dense.data, count * dense.element_bytes));
  if (dense.taints != nullptr) out(cereal::binary_data(dense.taints, count * sizeof(Taint)));
}

void load(In& in, DmaPayload& payload) {
  bool tainted = false;
  in(payload.element_bytes, payload.shape, tainted);
  payload.Allocate(tainted);
  const int64_t count = Product(payload.shape);
  in(cereal::binary_data(payload.data, count * payload.element_bytes));
  if (tainted) in(cereal::binary_data(payload.taints, count * sizeof(Taint)));
}

void serialize(auto& ar, Label& v) { ar(v.location, v.text); }
void serialize(auto& ar, Finding& v) {
  ar(v.kind, v.severity, v.kernel, v.message, v.context, v.labels, v.notes, v.help,
     v.accepted_because, v.device, v.grid_point);
}
void serialize(auto& ar, Epoch& v) { ar(v.agent, v.time); }
void serialize(auto& ar, VectorClock& v) { ar(v.times); }
void serialize(auto& ar, CallId& v) { ar(v.kernel, v.count); }
void serialize(auto& ar, CoreId& v) { ar(v.device, v.core); }
void serialize(auto& ar, BufferAddress& v) { ar(v.kind, v.index, v.layout); }
void serialize(auto& ar, SemaphoreAddress& v) { ar(v.buffer, v.index, v.key); }
void serialize(auto& ar, Place& v) {
  ar(v.type, v.region.offset, v.region.shape, v.region.strides, v.pitch);
}
void serialize(auto& ar, SenderInfo& v) {
  ar(v.number, v.unwaited, v.many_unwaited, v.source, v.wants_ack, v.stray_signal);
}
void serialize(auto& ar, Transfer& v) { ar(v.buffer, v.written, v.filled, v.payload, v.sender); }
void serialize(auto& ar, Message& v) {
  ar(v.kind, v.from, v.to, v.call, v.sent, v.clock, v.known_at_entry, v.semaphore, v.amount,
     v.transfer, v.completed, v.arrives_at);
}
void serialize(auto& ar, Waiter& v) {
  ar(v.core, v.kernel, v.at, v.called_at, v.at_entry, v.semaphore, v.name, v.counts_bytes,
     v.polling, v.wants, v.holds, v.received, v.last_signal);
}
void serialize(auto& ar, PendingSignal& v) { ar(v.from, v.to, v.semaphore, v.at); }
void serialize(auto& ar, RunConfig& v) { ar(v.run, v.devices, v.hosts, v.seed, v.timeout_seconds); }
void serialize(auto& ar, DeviceStatus& v) {
  ar(v.device, v.phase, v.calls, v.call, v.awaits_other_calls, v.awaits_late_data,
     v.has_pending_message, v.holds_messages, v.has_finished_call);
}
void serialize(auto& ar, RoundReport& v) {
  ar(v.config, v.statuses, v.messages, v.recipients, v.at_entry, v.errors, v.wait_for.waiters,
     v.wait_for.pending_signals, v.stalled_seconds, v.idle_seconds, v.abort_reason);
}

// NOLINTEND(readability-identifier-naming, misc-use-internal-linkage)

namespace {

template <typename Item>
std::string EncodeItem(const Item& item) {
  std::ostringstream stream;
  Out{stream}(kWireVersion, item);
  return std::move(stream).str();
}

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

std::string Encode(const RoundReport& report) { return EncodeItem(report); }

std::string Encode(const Finding& finding) { return EncodeItem(finding); }

std::optional<Finding> DecodeFinding(const std::string& bytes) {
  return DecodeFirst<Finding>(bytes);
}

std::optional<RoundReport> Decode(const std::string& bytes) {
  return DecodeFirst<RoundReport>(bytes);
}

std::optional<RunConfig> DecodeConfig(const std::string& bytes) {
  constexpr size_t kMostBytes = size_t{1} << 20;  // Enough for 100,000 devices.
  return DecodeFirst<RunConfig>(bytes.substr(0, kMostBytes));
}

}  // namespace smalti::interp
