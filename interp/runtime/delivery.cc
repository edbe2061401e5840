#include "interp/runtime/delivery.h"

#include <span>
#include <utility>

#include "absl/strings/str_cat.h"
#include "interp/machine/wording.h"

namespace smalti::interp {

namespace {

void ReportMismatch(Core& core, const Message& message, const char* lacking) {
  core.log().Add({FindingKind::kOutOfBounds, message.sent.site}, [&](Finding& finding) {
    finding.message = absl::StrCat(message.transfer != nullptr ? "a DMA" : "a signal", " from ",
                                   DescribeCore(message.sent.device, -1), " goes to a ", lacking,
                                   " that its target's kernel does not have");
    finding.context.push_back(
        absl::StrCat(DescribeCore(core.now().device, -1),
                     " runs another kernel than the sender, or another call of it"));
    AddLabel(finding, message.sent, "sent here");
    finding.notes.emplace_back("on a TPU, it reaches whatever lies at the sender's own address");
    finding.help = "give both kernels the same operands, results and scratch, in the same order";
  });
  core.Halt();
}

// Origins are numbered by each device for itself.
void Reattribute(Core& core, DmaPayload& payload, const BufferSpec& target) {
  const Taint sent = core.origins().TaintFor(OriginKind::kSent, target);
  Taint guessed = 0;
  for (Taint& taint : std::span(payload.taints, Product(payload.shape))) {
    if (guessed == 0 && IsGuess(taint))
      guessed = core.origins().GuessFor(OriginKind::kSent, target);
    taint = WithNibbles(IsGuess(taint) ? guessed : sent, taint);
  }
}

}  // namespace

void PendingWrite::Copy() const { Write(place, transfer->payload); }

SemaphoreRef SemaphoreAt(Core& core, const SemaphoreAddress& address) {
  for (int local = 0; address.key != 0 && local < std::ssize(core.program().locals); ++local) {
    Buffer& buffer = core.local(local);
    const auto found = std::ranges::find(buffer.persistent, address.key,
                                         [](const auto& entry) { return entry->first.second; });
    if (found != buffer.persistent.end())
      return {.buffer = &buffer, .index = found - buffer.persistent.begin()};
  }
  Buffer* buffer = address.is_barrier() ? nullptr : core.RemoteBufferAt(address.buffer);
  const bool alike = buffer != nullptr && buffer->spec->role != Role::kBarrier &&
                     buffer->persistent.empty() == (address.key == 0);
  return alike ? SemaphoreRef{.buffer = buffer, .index = address.index} : SemaphoreRef{};
}

std::optional<PendingWrite> DeliverMessage(Core& core, const Message& message) {
  const SemaphoreRef semaphore = SemaphoreAt(core, message.semaphore);
  Transfer* transfer = message.transfer.get();
  Buffer* buffer = transfer != nullptr ? core.RemoteBufferAt(transfer->buffer) : nullptr;
  if (!semaphore || (transfer != nullptr && (buffer == nullptr || buffer->data == nullptr))) {
    ReportMismatch(core, message, semaphore ? "buffer" : "semaphore");
    return std::nullopt;
  }
  std::optional<PendingWrite> write;
  if (transfer == nullptr) {
    core.Notify(&Observer::OnArrival, message, nullptr, semaphore);
  } else {
    Place written = transfer->written;
    write = {.place = transfer->filled, .transfer = message.transfer};
    written.buffer = write->place.buffer = buffer;
    const bool repeats = core.program().is_sparse() && written.region == write->place.region &&
                         Holds(written, transfer->payload);
    const Access target{buffer, Footprint(written), AccessKind::kDmaTarget, true,
                        repeats ? WriteKind::kRepeats : WriteKind::kPlain};
    core.Notify(&Observer::OnArrival, message, &target, semaphore);
    core.PrepareWrite(written);
    if (written.region != write->place.region) {
      core.MakePadding(written);
    }
    if (transfer->payload.taints != nullptr) {
      buffer->last_undefined_write = message.sent;
      if (message.from.device != core.id().device)
        Reattribute(core, transfer->payload, *buffer->spec);
    }
  }
  semaphore->Add(message.AsCredit());
  core.fruitless_polls = 0;
  // The next arrival may be compared with this one's data.
  if (write && core.program().is_sparse()) std::exchange(write, std::nullopt)->Copy();
  return write;
}

}  // namespace smalti::interp
