#include "interp/provenance/tape.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "interp/machine/core.h"

namespace smalti::interp {

namespace {

// Calls `visit` with the writer of each of the buffer's own elements that the access touches.
template <typename Visit>
void ForEachWriter(TapeBuffer& buffer, const TapeAccess& access, Visit visit) {
  for (const int64_t offset : access.offsets) {
    if (offset >= 0) visit(buffer.writers[offset]);
  }
  Dims rows(std::span<const int64_t>(access.shape));
  if (!access.offsets.empty() || Product(rows) == 0) return;
  const int64_t length = rows.empty() ? 1 : rows.pop_back();
  const int64_t step = access.strides.empty() ? 1 : access.strides.back();
  const Dims strides(std::span<const int64_t>(access.strides));
  const int own_bits = BitsOf(buffer.spec->type);
  Dims index = Dims::Filled(rows.size(), 0);
  do {
    const int64_t first = access.offset + OffsetOf(index, strides);
    for (int64_t i = 0; i < length && access.pitch == 0; ++i)
      visit(buffer.writers[first + i * step]);
    for (int64_t i = 0; i < length && access.pitch != 0; ++i) {
      const int64_t offset = first + i * step;
      const int64_t row = offset / access.pitch * access.bits / own_bits;
      for (int part = 0; part < std::max(access.bits / own_bits, 1); ++part)
        visit(buffer.writers[(row + part) * access.pitch + offset % access.pitch]);
    }
  } while (Advance(index, rows));
}

// Neighbours mostly have the same writer.
class DistinctWriters {
 public:
  void Add(NodeId writer) {
    if (writer != last_) all_.insert(last_ = writer);
  }
  std::vector<NodeId> LatestFirst() const {
    std::vector<NodeId> sorted(all_.begin(), all_.end());
    std::ranges::sort(sorted, std::greater());
    std::erase(sorted, 0);
    return sorted;
  }

 private:
  NodeId last_ = 0;
  absl::flat_hash_set<NodeId> all_;
};

}  // namespace

int32_t Tape::BufferId(Core& core, const Buffer& buffer) {
  const auto [entry, added] = buffer_ids_.try_emplace({core.id().device, &buffer}, buffers_.size());
  if (added) {
    const BufferAddress address = core.AddressOf(buffer);
    buffers_.push_back({.spec = buffer.spec,
                        .device = core.id().device,
                        .array = address.kind == BufferAddress::Kind::kArray ? address.index : -1});
  }
  return entry->second;
}

bool Tape::IsSelected(const TapeNode& node) const {
  const auto found = selection_.find(node.core);
  return found != selection_.end() && node.sequence < std::ssize(found->second) &&
         found->second[node.sequence];
}

NodeId Tape::Add(TapeNode node) {
  if (is_full()) return 0;
  nodes_.push_back(std::move(node));
  return static_cast<NodeId>(nodes_.size()) - 1;
}

NodeId Tape::AddRead(TapeNode node) {
  node.kind = TapeNode::Kind::kRead;
  TapeBuffer& buffer = buffers_[node.access->buffer];
  DistinctWriters writers;
  if (!buffer.writers.empty() && !is_full())
    ForEachWriter(buffer, *node.access, [&](NodeId writer) { writers.Add(writer); });
  for (const NodeId writer : writers.LatestFirst()) {
    nodes_[writer].was_read = true;
    node.inputs.push_back(writer);
  }
  return Add(std::move(node));
}

NodeId Tape::AddWrite(TapeNode node) {
  if (is_full()) return 0;
  node.kind = TapeNode::Kind::kWrite;
  TapeBuffer& buffer = buffers_[node.access->buffer];
  buffer.writers.resize(Product(buffer.spec->shape));
  const auto id = static_cast<NodeId>(nodes_.size());
  DistinctWriters earlier;
  ForEachWriter(buffer, *node.access,
                [&](NodeId& writer) { earlier.Add(std::exchange(writer, id)); });
  for (const NodeId writer : earlier.LatestFirst()) {
    if (writer == id) continue;
    // An input's block need not be used.
    const TapeNode& lost = nodes_[writer];
    if (!lost.was_read && lost.inputs[0] != 0 && (lost.window < 0 || buffer.array >= 0))
      node.overwritten.push_back(writer);
  }
  return Add(std::move(node));
}

Tape::Selection Tape::Upstream(std::span<const NodeId> roots) const {
  std::vector<bool> reached(nodes_.size());
  for (const NodeId root : roots) reached.at(root) = true;
  Selection selection;
  for (auto id = std::ssize(nodes_) - 1; id > 0; --id) {
    if (!reached[id]) continue;
    const TapeNode& node = nodes_[id];
    for (const NodeId input : node.inputs) reached[input] = true;
    for (const NodeId lost : node.overwritten) reached[lost] = true;
    if (node.sequence < 0) continue;
    std::vector<bool>& of_core = selection[node.core];
    if (of_core.empty()) of_core.resize(node.sequence + 1);
    of_core[node.sequence] = true;
  }
  return selection;
}

}  // namespace smalti::interp
