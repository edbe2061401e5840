#include "interp/provenance/recorder.h"

#include <algorithm>
#include <mutex>

#include "interp/machine/core.h"
#include "interp/memory/strided.h"
#include "interp/provenance/tape.h"
#include "interp/simd/scalar.h"

namespace smalti::interp {

namespace {

TapeAccess::Axes AxesOf(const Dims& dims) { return {dims.begin(), dims.end()}; }

class Recorder : public Observer, public AccessObserver {
 public:
  explicit Recorder(Core& core)
      : core_(core),
        tape_(*core.options().tape),
        scalars_(core.program().scalars.size()),
        vectors_(core.program().vector_slots) {
    const std::scoped_lock lock(tape_.mutex);
    tape_.grid = core.grid();
  }

  NodeId& NodeOf(const FlowValue& value) {
    return (value.is_vector ? vectors_ : scalars_)[value.slot];
  }

  void Record(const Flow& flow) {
    const std::scoped_lock lock(tape_.mutex);
    flow_ = &flow;
    if (flow.kind == Flow::Kind::kCompute) RecordComputation(flow);
    if (flow.kind == Flow::Kind::kLoad) NodeOf(flow.results[0]) = tape_.AddRead(Accessing(flow));
    if (flow.kind == Flow::Kind::kStore) RecordStore(flow);
  }

  void OnWindowMove(const WindowPlan& plan, const Place& block, bool fetches) override {
    const std::scoped_lock lock(tape_.mutex);
    const auto& windows = core_.program().windows;
    const auto number = static_cast<int16_t>(
        std::ranges::find(windows, &plan, [](const WindowPlan& each) { return &each; }) -
        windows.begin());
    const auto side = [&](const Place& place) {
      TapeNode node = Accessing(*place.buffer, place.region);
      node.flow = nullptr;
      node.window = number;
      if (!fetches) node.step = core_.last_step();
      return node;
    };
    const Place own = core_.window(number).OwnPart();
    const NodeId read = tape_.AddRead(side(fetches ? block : own));
    tape_.Forget(tape_.BufferId(core_, *own.buffer));
    TapeNode write = side(fetches ? own : block);
    write.inputs = {read};
    tape_.AddWrite(std::move(write));
  }

  void OnDmaStart(const Dma& dma) override {
    const std::scoped_lock lock(tape_.mutex);
    const NodeId read = tape_.AddRead(Accessing(*dma.source.buffer, dma.source.region));
    if (dma.message != nullptr) {
      tape_.in_flight[dma.message->transfer.get()] = read;
      return;
    }
    TapeNode write = Accessing(*dma.target.buffer, dma.target.region);
    write.inputs = {read};
    write.adds = dma.target.write_kind == WriteKind::kAdds;
    if (write.adds)
      write.inputs.push_back(tape_.AddRead(Accessing(*dma.target.buffer, dma.target.region)));
    tape_.AddWrite(std::move(write));
  }

  void OnArrival(const Message& message, const Access* target, SemaphoreRef) override {
    if (target == nullptr) return;
    const std::scoped_lock lock(tape_.mutex);
    const NodeId read = tape_.in_flight[message.transfer.get()];
    const TapeNode& sent = tape_.node(read);
    tape_.AddWrite({.flow = sent.flow,
                    .core = sent.core,
                    .step = sent.step,
                    .inner = sent.inner,
                    .inputs = {read},
                    .access = AccessOf(*target->buffer, target->region)});
  }

  void OnFree(Buffer& buffer) override {
    const std::scoped_lock lock(tape_.mutex);
    tape_.Forget(tape_.BufferId(core_, buffer));
  }

 private:
  TapeNode Next() {
    return {.flow = flow_,
            .core = core_.id(),
            .sequence = sequence_++,
            .step = core_.now().step,
            .inner = core_.now().inner};
  }

  std::unique_ptr<TapeAccess> AccessOf(const Buffer& buffer, const Region& region) {
    return std::make_unique<TapeAccess>(
        TapeAccess{.buffer = tape_.BufferId(core_, buffer),
                   .offset = region.offset,
                   .shape = AxesOf(region.shape),
                   .strides = AxesOf(region.strides),
                   .skipped = TapeAccess::Axes(region.shape.size(), 0),
                   .whole_shape = AxesOf(region.shape),
                   .bits = BitsOf(buffer.spec->type)});
  }

  TapeNode Accessing(const Buffer& buffer, const Region& region) {
    TapeNode node = Next();
    node.access = AccessOf(buffer, region);
    return node;
  }

  TapeNode Accessing(const Flow& flow) {
    if (!flow.address) return Accessing(flow.addresses.value());
    const Ref& ref = core_.ref(flow.address->ref);
    Dims index;
    for (const Slot slot : flow.address->indices) index.push_back(core_.scalar(slot).AsInt());
    const Target target = ref.Locate(index, flow.address->shape, flow.address->steps);
    TapeNode node = Accessing(*ref.buffer, target.place.region);
    if (!target.whole && !target.ragged) node.access->skipped = AxesOf(target.skipped);
    node.access->whole_shape = AxesOf(flow.address->shape);
    node.access->pitch = target.place.pitch;
    node.access->bits = BitsOf(ref.type);
    return node;
  }

  TapeNode Accessing(const ops::Addresses& addresses) {
    const Ref& ref = core_.ref(addresses.ref);
    std::vector<Scalars> indices;
    indices.reserve(addresses.indices.size());
    for (const Slot slot : addresses.indices) indices.push_back(ScalarsOf(core_.vector(slot)));
    const Scalars mask = addresses.mask ? ScalarsOf(core_.vector(*addresses.mask))
                                        : Scalars(indices.at(0).size(), {.bits = 1});
    TapeNode node = Accessing(*ref.buffer, {});
    for (size_t i = 0; i < mask.size(); ++i) {
      Dims index;
      for (const auto& along_axis : indices) index.push_back(along_axis[i].AsInt());
      const Target target = ref.Locate(index, Dims::Filled(ref.rank, 1), {});
      const bool happens = mask[i].bits != 0 && !target.place.region.empty();
      node.access->offsets.push_back(happens ? Footprint(target.place).offset : -1);
    }
    return node;
  }

  VectorValue CopyOf(const FlowValue& value) {
    VectorValue copy;
    if (!value.is_vector) {
      copy.Fill(*value.type, NarrowScalar(value.type->element, core_.scalar(value.slot).bits), 0);
      return copy;
    }
    copy = core_.vector(value.slot);
    if (copy.lender != nullptr) copy.Detach();
    return copy;
  }

  void RecordComputation(const Flow& flow) {
    const auto has_node = [&](const FlowValue& operand) { return NodeOf(operand) != 0; };
    const bool has_data = flow.has_hidden_operands || std::ranges::any_of(flow.operands, has_node);
    int16_t number = 0;
    for (const FlowValue& result : flow.results) {
      if (!has_data) {
        NodeOf(result) = 0;
        continue;
      }
      TapeNode node = Next();
      node.result = number++;
      const bool is_selected = tape_.IsSelected(node);
      for (const FlowValue& operand : flow.operands) {
        node.inputs.push_back(NodeOf(operand));
        if (is_selected) node.values.push_back(CopyOf(operand));
      }
      NodeOf(result) = tape_.Add(std::move(node));
    }
  }

  void RecordStore(const Flow& flow) {
    TapeNode node = Accessing(flow);
    node.inputs = {NodeOf(flow.operands[0])};
    node.adds = flow.adds;
    const bool has_mask = flow.operands.size() > 1;
    if (has_mask || flow.adds) node.inputs.push_back(tape_.AddRead(Accessing(flow)));
    // The mask tells which store an element's value is from, so every run keeps it.
    if (has_mask) node.values = {VectorValue(), CopyOf(flow.operands[1])};
    tape_.AddWrite(std::move(node));
  }

  Core& core_;
  Tape& tape_;
  std::vector<NodeId> scalars_;
  std::vector<NodeId> vectors_;
  const Flow* flow_ = nullptr;  // The latest.
  int32_t sequence_ = 0;
};

struct CoreRecorder {
  Recorder* recorder = nullptr;
};

}  // namespace

std::unique_ptr<Observer> MakeRecorder(Core& core) {
  auto recorder = std::make_unique<Recorder>(core);
  core.StateOf<CoreRecorder>().recorder = recorder.get();
  return recorder;
}

// A core that ignores its waits has lost its observers.
void Flow::Run(Core& core) const {
  if (!core.ignores_waits()) core.StateOf<CoreRecorder>().recorder->Record(*this);
}

void Forward::Run(Core& core) const {
  if (core.ignores_waits()) return;
  Recorder& recorder = *core.StateOf<CoreRecorder>().recorder;
  recorder.NodeOf(target) = source ? recorder.NodeOf(*source) : 0;
}

}  // namespace smalti::interp
