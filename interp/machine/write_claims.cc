#include "interp/machine/write_claims.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <iterator>

#include "interp/memory/poison.h"

namespace smalti::interp {

namespace {

constexpr int64_t kPatternElements = 64 * kPoisonPeriod;

// Calls `visit(word, mask)` for the words that hold some consecutive bits.
template <typename Visit>
void ForEachWord(std::vector<uint64_t>& bits, int64_t first, int64_t count, Visit visit) {
  const int64_t last = first + count - 1;
  const uint64_t head = ~uint64_t{0} << first % 64;
  const uint64_t tail = ~uint64_t{0} >> (63 - last % 64);
  if (first / 64 == last / 64) return visit(bits[first / 64], head & tail);
  visit(bits[first / 64], head);
  for (int64_t i = first / 64 + 1; i < last / 64; ++i) visit(bits[i], ~uint64_t{0});
  visit(bits[last / 64], tail);
}

}  // namespace

void WriteClaims::Add(Buffer& array, bool has_contents) {
  Array& added =
      arrays_[array.spec] = {.buffer = &array,
                             .pattern = {},
                             .shards = std::vector<Shard>(CeilDiv(array.size, kShardElements))};
  const int64_t period = kPoisonPeriod * array.element_bytes();
  added.pattern.resize(has_contents ? std::min(array.size, kPatternElements) * array.element_bytes()
                                    : 0);
  for (int64_t i = 0; i < std::ssize(added.pattern); ++i) added.pattern[i] = array.data[i % period];
}

template <typename Visit>
void WriteClaims::ForEachPiece(const Array& array, DenseRun run, Visit visit) {
  const int bytes = array.buffer->element_bytes();
  for (int64_t at = run.offset, count = 0; at < run.end(); at += count) {
    const int64_t phase = at % kPatternElements;
    count = std::min(run.end() - at, kPatternElements - phase);
    visit(array.buffer->data + at * bytes, array.pattern.data() + phase * bytes, count * bytes);
  }
}

bool WriteClaims::ClaimRun(Array& array, DenseRun run) {
  Shard& shard = array.shards[run.offset / kShardElements];
  const int64_t first = run.offset % kShardElements;
  const std::scoped_lock lock(shard.mutex);
  if (shard.claimed + run.count > kShardElements) return false;
  uint64_t taken = 0;
  if (shard.claimed > 0)
    ForEachWord(shard.bits, first, run.count,
                [&](uint64_t word, uint64_t mask) { taken |= word & mask; });
  // Only if they are not taken is it sure that no other thread writes them.
  bool is_free = taken == 0;
  if (!array.pattern.empty()) {
    ForEachPiece(array, run, [&](const std::byte* memory, const std::byte* pattern, size_t bytes) {
      is_free = is_free && std::memcmp(memory, pattern, bytes) == 0;
    });
  }
  if (!is_free) return false;
  shard.claimed += run.count;
  if (shard.claimed == kShardElements) {
    shard.bits = std::vector<uint64_t>();
    return true;
  }
  shard.bits.resize(kShardElements / 64);
  ForEachWord(shard.bits, first, run.count, [](uint64_t& word, uint64_t mask) { word |= mask; });
  return true;
}

bool WriteClaims::Claim(const BufferSpec& spec, const Region& region) {
  Array& array = arrays_.at(&spec);
  bool granted = true;
  ForEachRun(region, [&](int64_t offset, int64_t count) {
    for (const int64_t end = offset + count; granted && offset < end; offset += count) {
      count = std::min(end, RoundUp(offset + 1, kShardElements)) - offset;
      granted = ClaimRun(array, {offset, count});
    }
  });
  return granted;
}

void WriteClaims::ForEachClaimed(const Array& array, absl::FunctionRef<void(DenseRun)> visit) {
  DenseRuns runs;
  for (int64_t i = 0; i < std::ssize(array.shards); ++i) {
    const Shard& shard = array.shards[i];
    runs.clear();
    if (shard.claimed == kShardElements) runs.push_back({i * kShardElements, kShardElements});
    for (int64_t at = 0; at < 64 * std::ssize(shard.bits);) {
      const uint64_t rest = shard.bits[at / 64] >> at % 64;
      const int64_t alike =
          std::min<int64_t>(std::countr_zero((rest & 1) != 0 ? ~rest : rest), 64 - at % 64);
      if ((rest & 1) != 0) AppendRun(runs, {i * kShardElements + at, alike});
      at += alike;
    }
    std::ranges::for_each(runs, visit);
  }
}

void WriteClaims::Commit() {
  for (const auto& [spec, array] : arrays_) {
    ForEachClaimed(array,
                   [&](DenseRun run) { array.buffer->shadow.Fill(run.offset, run.count, 0); });
  }
}

void WriteClaims::Undo() {
  for (const auto& [spec, array] : arrays_) {
    if (array.pattern.empty()) continue;
    ForEachClaimed(array, [&](DenseRun run) {
      ForEachPiece(array, run, [](std::byte* memory, const std::byte* pattern, size_t bytes) {
        std::memcpy(memory, pattern, bytes);
      });
    });
  }
}

bool OwnClaims::Claim(WriteClaims& claims, const Place& place) {
  const BufferSpec& spec = *place.buffer->spec;
  const Region region = Footprint(place);
  const bool is_new = CoversWholeElements(place) && claims.Claim(spec, region);
  last_has_contents_ = !is_new || claims.HasContents(spec);
  if (!is_new) return std::ranges::count(latest_, std::pair(place.buffer, region)) > 0;
  latest_.resize(std::min(latest_.size() + 1, kMost));
  latest_[made_++ % kMost] = {place.buffer, region};
  return true;
}

}  // namespace smalti::interp
