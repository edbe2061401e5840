#include "interp/checks/orders/trace.h"

#include <algorithm>

#include "interp/machine/core.h"
#include "interp/machine/wording.h"

namespace smalti::interp {

int32_t DeviceTrace::AddRegion(const Region& region) {
  const auto start = static_cast<int32_t>(regions.size());
  regions.push_back(region.offset);
  regions.push_back(region.shape.size());
  for (int axis = 0; axis < region.shape.size(); ++axis) {
    regions.push_back(region.shape[axis]);
    regions.push_back(region.strides[axis]);
  }
  return start;
}

Region DeviceTrace::RegionAt(int32_t start) const {
  Region region;
  region.offset = regions[start];
  for (int64_t axis = 0; axis < regions[start + 1]; ++axis) {
    region.shape.push_back(regions[start + 2 + 2 * axis]);
    region.strides.push_back(regions[start + 3 + 2 * axis]);
  }
  return region;
}

int32_t DeviceTrace::PersistentSemaphore(std::pair<int, int64_t> key, int64_t count) {
  const auto [entry, is_new] = persistent.try_emplace(key, semaphores.size());
  if (is_new) semaphores.push_back({.initial = count});
  return entry->second;
}

void DeviceTrace::AddArrival(int32_t semaphore, CoreId from, TracedArrival arrival,
                             const SenderInfo* dma) {
  TracedSemaphore& traced = semaphores[semaphore];
  traced.keeps_order |= arrival.amount < 0;
  traced.is_ambiguous |= traced.sender.value_or(from) != from;
  traced.sender = from;
  if (dma != nullptr) {
    traced.is_ambiguous |= traced.last_dma >= 0 && dma->LeftUnwaited(traced.last_dma);
    traced.last_dma = dma->number;
  }
  traced.arrivals.push_back(std::move(arrival));
}

Trace::Trace(int32_t devices) : core_counts_(devices) {
  sections_.emplace_back().devices.resize(devices);
}

std::vector<int32_t> Trace::AgentsOf(int32_t device) const {
  std::vector<int32_t> agents(core_counts_[device]);
  for (int32_t i = 0; i < std::ssize(agents); ++i) agents[i] = i * device_count() + device;
  return agents;
}

EventId Trace::Append(int32_t agent, const SyncEvent& event) {
  auto& cores = DeviceOf(agent).cores;
  const size_t index = agent / device_count();
  if (cores.size() <= index) cores.resize(index + 1);
  cores[index].push_back(event);
  return {agent, static_cast<int32_t>(cores[index].size()) - 1};
}

void Trace::Order(std::span<const int32_t> senders, int32_t waiter) {
  DeviceTrace& device = DeviceOf(waiter);
  for (const int32_t sender : senders) device.is_cut_short |= DeviceOf(sender).is_cut_short;
  if (!device.HasRoom()) return;
  TracedSemaphore semaphore{.keeps_order = true};
  for (const int32_t sender : senders) {
    if (sender != waiter) semaphore.arrivals.push_back({.amount = 1, .sender = Append(sender, {})});
  }
  if (semaphore.arrivals.empty()) return;
  Append(waiter, {.is_wait = true,
                  .semaphore = static_cast<int32_t>(device.semaphores.size()),
                  .arrived = static_cast<int32_t>(semaphore.arrivals.size())});
  device.semaphores.push_back(std::move(semaphore));
}

void Trace::BeginCall(DeviceState& device_state, bool follows_collective) {
  const Core& first = *device_state.cores[0];
  // A device that runs alone still has its place in the mesh as its id.
  const int32_t index = first.id().device % device_count();
  if (follows_collective) DropEarlierSections();
  TraceSection& section = sections_.back();
  DeviceTrace& device = section.devices[index];
  section.spans_collective |= follows_collective && !device.calls.empty();
  section.is_unchecked |= !Has(first.options().checks, FindingKind::kRace);
  if (section.is_unchecked) return;

  Order(AgentsOf(index), index);
  core_counts_[index] = static_cast<int32_t>(device_state.cores.size());
  if (device.cores.size() < device_state.cores.size())
    device.cores.resize(device_state.cores.size());
  if (!device.HasRoom()) return;
  const TracedCall& call =
      device.calls.emplace_back(TracedCall{.id = device_state.context().call,
                                           .kernel = first.program().signature.name,
                                           .description = DescribeKernel(first),
                                           .called_at = device_state.WithGlobalSite({}),
                                           .device = first.now().device});
  device.accesses.push_back({.kind = TracedAccess::Kind::kEntry,
                             .writes = true,
                             .call = &call,
                             .next = {index, static_cast<int32_t>(device.cores[0].size())}});
  for (const int32_t agent : AgentsOf(index)) Order({&index, 1}, agent);
  for (Core* core : device_state.cores)
    core->AddObserver(MakeTraceRecorder(*core, device, core->index() * device_count() + index));
}

void Trace::EnterTogether() {
  DropEarlierSections();
  std::vector<int32_t> firsts(device_count());
  for (int32_t device = 0; device < device_count(); ++device) firsts[device] = device;
  Order(firsts, firsts[0]);
  for (const int32_t device : firsts) {
    for (const int32_t agent : AgentsOf(device)) Order(std::span(firsts).first(1), agent);
  }
}

void Trace::NoteArrival(const Message& message, int64_t count) {
  DeviceTrace& device = sections_.back().devices[message.to.device];
  if (!device.HasRoom()) return;
  device.AddArrival(device.PersistentSemaphore({message.to.core, message.semaphore.key}, count),
                    message.from, {.amount = message.amount, .message = MessageId(message)},
                    nullptr);
}

void Trace::EndSection() {
  // A search takes time in proportion to the events times the agents, at the end of every section.
  constexpr int64_t kMostRepeatedWork = int64_t{1} << 16;
  const auto work = [&] {
    int64_t events = 0;
    for (const TraceSection& section : sections_) {
      for (const DeviceTrace& device : section.devices) events += device.size;
    }
    return events * device_count() * std::ranges::max(core_counts_);
  };
  const auto is_local = [](const DeviceTrace& device) { return device.persistent.empty(); };
  const TraceSection& last = sections_.back();
  if (last.is_unchecked || std::ranges::any_of(last.devices, &DeviceTrace::is_cut_short))
    sections_.clear();
  while (!sections_.empty() && (sections_.size() > kMostEarlierSections ||
                                std::ranges::all_of(sections_.front().devices, is_local) ||
                                (sections_.size() > 2 && work() > kMostRepeatedWork))) {
    sections_.pop_front();
  }
  sections_.emplace_back().devices.resize(device_count());
}

void Trace::DropEarlierSections() {
  while (sections_.size() > 1) sections_.pop_front();
}

}  // namespace smalti::interp
