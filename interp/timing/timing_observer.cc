// Keeps one core's time as it would pass on the chip. Segments advance it. A DMA books its channel
// as it starts, and so knows when its semaphore will count it; a wait then skips ahead to that.
// A route books its first link at the sender, and its last at the receiver.
// Misses the links between those, and a signal that the schedule delivers after a wait has ended,
// though it would come sooner.
#include <algorithm>
#include <array>
#include <deque>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "interp/machine/buffer_usage.h"
#include "interp/timing/channel.h"
#include "interp/timing/observers.h"
#include "interp/timing/profile.h"

namespace smalti::interp {

namespace {

// The pipeline's scalar code, as libtpu schedules it.
constexpr double kCyclesPerStep = 25;
constexpr double kCyclesPerMovingWindow = 25;
constexpr double kSignalSeconds = 100e-9;  // Between two cores of a device.
constexpr double kOnChipSpeedUp = 2;       // Of a copy that leaves HBM alone.
constexpr double kSubcoreBytesPerCycle = 32;
constexpr double kWithinChipSpeedUp = 6;  // Between two devices of a chip, over a link.

// A DMA moves whole words of a tile's rows, and each piece of a row in whole granules.
int64_t BytesOf(const BufferSpec& buffer, Dims shape, bool is_tiled, int64_t granule) {
  constexpr int64_t kLanes = 128;
  const int64_t bits = BitsOf(buffer.type);
  if (is_tiled && shape.size() > 1) {
    shape.back() = RoundUp(shape.back(), kLanes);
    shape[shape.size() - 2] = RoundUp(shape[shape.size() - 2], std::max<int64_t>(32 / bits, 1));
  }
  return RoundUp((Product(shape) * bits + 7) / 8, granule);
}

class TimingObserver : public Observer, public AccessObserver {
 public:
  explicit TimingObserver(Core& core)
      : core_(core),
        timing_(*core.options().timing),
        figures_(timing_.figures),
        segments_(core.program().segments),
        cores_(static_cast<double>(core.device_state().call().partitions().size())),
        runs_(segments_.size()) {
    timing_.profile.window_bytes.resize(core.program().windows.size());
    SetComputeTimes();
    const double share = std::min(figures_.fitted.hbm_share, kMostHbmShare / cores_);
    hbm_rate_ = figures_.hbm_bytes_per_second * share;
    if (core.name().kind != CoreKind::kTensorCore)
      hbm_rate_ = std::min(hbm_rate_, kSubcoreBytesPerCycle * figures_.hertz);
  }

  void OnSegment(int32_t segment) override {
    ++runs_[segment];
    started_.reset();
    const auto& lines = segments_[segment].lines;
    Compute(seconds_[segment], lines.empty() ? kCallSite : lines[0].first);
  }

  void OnWindowMove(const WindowPlan& window, const Place& block, bool fetches) override {
    const int64_t bytes =
        BytesOf(window.spec, block.region.shape, IsTiled(window.spec), figures_.dma_granule_bytes);
    moves_.push_back({&window, bytes, fetches});
    size_t number = 0;
    while (&core_.program().windows[number] != &window) ++number;
    timing_.profile.window_bytes[number] += bytes;
    CountIfDry(window.spec, Product(block.region.shape), fetches);
  }

  // With two copies of a window, a fetch starts a step early and a write-back may end a step late.
  void OnGridStep() override {
    const double last_began = step_began_;
    FinishStep(last_began);
    hbm_.ForgetBefore(last_began);
    step_began_ = now_;
    ++steps_;
    Compute(step_seconds_, kCallSite);
    for (const Pending& fetch : before_step_) AwaitWindow(fetch);
    before_step_.clear();
  }

  void OnDmaStart(const Dma& dma) override {
    const BufferSpec& source = *dma.source.buffer->spec;
    const BufferSpec& target = *dma.target.buffer->spec;
    const int64_t bytes = BytesOf(target, dma.target.region.shape,
                                  IsTiled(source) || IsTiled(target), figures_.dma_granule_bytes);
    const bool fetches = source.space == Space::kHbm;
    const bool writes = target.space == Space::kHbm;
    const double earliest = now_ + LatencyOf(fetches);
    const int hbm_ends = (fetches ? 1 : 0) + (writes ? 1 : 0);
    const bool is_remote = dma.message != nullptr && dma.message->to.device != core_.id().device;
    if (!has_moving_windows_) hbm_.ForgetBefore(now_);
    const auto end = std::make_shared<double>(
        hbm_ends > 0 ? BookHbm(earliest, bytes * hbm_ends)
                     : Book(on_chip_, earliest, bytes, kOnChipSpeedUp * hbm_rate_));
    Span::Kind kind = writes ? Span::Kind::kWrite : Span::Kind::kFetch;
    if (is_remote) {
      link_bytes_ += bytes;
      const Torus::Route route = RouteTo(dma.message->to.device);
      *end = std::max(*end, Book(links_out_[route.first_link], earliest, bytes, RateOf(route)));
      kind = Span::Kind::kSend;
    } else if (hbm_ends == 1) {
      ShareHbm(fetches, earliest, static_cast<double>(bytes) / hbm_rate_, end);
      CountIfDry(fetches ? target : source, Product(dma.target.region.shape), fetches);
    }
    if (!dma.is_later_row)
      Note(kind, core_.now().site, now_, *end,
           kind == Span::Kind::kFetch ? target.name : source.name);
    started_ = {end, is_remote};
  }

  void OnSend(Message& message) override {
    const bool is_remote = message.to.device != core_.id().device;
    message.arrives_at = (started_ ? *started_->end : now_) +
                         (is_remote ? SecondsOf(RouteTo(message.to.device)) : kSignalSeconds);
  }

  void OnArrival(const Message& message, const Access* /*target*/,
                 SemaphoreRef semaphore) override {
    if (!semaphore) return;
    double time = message.arrives_at;
    if (message.from.device != core_.id().device && semaphore.buffer->spec->counts_bytes) {
      const Torus::Route route = timing_.torus.Between(message.from.device, core_.id().device);
      const double seconds = static_cast<double>(message.amount) / RateOf(route);
      time = Book(links_in_[route.last_link], time - seconds, message.amount, RateOf(route));
    }
    Expect(*semaphore, {std::make_shared<double>(time), message.amount, /*is_from_peer=*/true});
  }

  void OnSignal(SemaphoreRef semaphore, int64_t amount) override {
    Expect(*semaphore, {started_ ? started_->end : std::make_shared<double>(now_), amount,
                        started_ && started_->is_remote});
  }

  void OnWait(SemaphoreRef semaphore, int64_t amount) override {
    std::deque<Due>& dues = dues_[&*semaphore];
    while (amount > 0 && !dues.empty()) {
      Due& due = dues.front();
      StallUntil(*due.time, due.is_from_peer, core_.now().site, semaphore.buffer->spec->name);
      const int64_t taken = std::min(amount, due.amount);
      amount -= taken;
      if ((due.amount -= taken) == 0) dues.pop_front();
    }
  }

  // The core has seen all that the semaphore holds.
  void OnSemaphoreRead(SemaphoreRef semaphore) override {
    const std::deque<Due>& dues = dues_[&*semaphore];
    if (dues.empty()) return;
    StallUntil(*dues.back().time, dues.back().is_from_peer, core_.now().site,
               semaphore.buffer->spec->name);
  }

  void OnEnd() override {
    FinishStep(step_began_);
    for (const auto* moves : {&before_step_, &after_step_}) {
      for (const Pending& move : *moves) AwaitWindow(move);
    }
    Profile& profile = timing_.profile;
    profile.seconds = std::max(profile.seconds, now_ + call_seconds_);
    profile.launch_seconds =
        core_.program().is_sparse() ? figures_.calibrated.sparse_launch_seconds : kLaunchSeconds;
    ++profile.cores;
    profile.steps += steps_;
    profile.step_seconds += static_cast<double>(steps_) * step_seconds_ / cores_;
    profile.hbm_seconds += static_cast<double>(hbm_bytes_) / hbm_rate_ / cores_;
    profile.grid.assign(core_.grid().begin(), core_.grid().end());
    profile.link_seconds +=
        std::ranges::max(links_out_, {}, &Channel::busy_seconds).busy_seconds() / cores_;
    profile.hbm_bytes += hbm_bytes_;
    profile.link_bytes += link_bytes_;
    profile.vmem_bytes = TotalBytes(BufferUses(core_.program(), *core_.options().chip, Space::kVmem,
                                               core_.name().kind != CoreKind::kTensorCore));
    for (size_t i = 0; i < segments_.size(); ++i) {
      if (runs_[i] > 0) AddUp(segments_[i], static_cast<double>(runs_[i]), seconds_[i]);
    }
  }

 private:
  struct Move {
    const WindowPlan* window;
    int64_t bytes;
    bool fetches;
  };
  struct Pending {
    const WindowPlan* window;
    double end;
  };
  // A DMA's end moves if a later one shares its time.
  using End = std::shared_ptr<double>;
  struct Started {
    End end;
    bool is_remote;
  };
  struct Due {
    End time;
    int64_t amount;
    bool is_from_peer;
  };

  void SetComputeTimes() {
    const Fitted& fitted = figures_.fitted;
    double step_cycles = core_.program().grid.empty() ? 0 : kCyclesPerStep;
    for (const WindowPlan& window : core_.program().windows) {
      has_moving_windows_ |= window.copies > 1;
      step_cycles += window.copies > 1 ? kCyclesPerMovingWindow : 0;
    }
    double cycle_seconds = fitted.model_scale / figures_.hertz;
    if (const std::vector<int64_t>& compiled_cycles = timing_.compiled_cycles;
        compiled_cycles.size() >= 2) {
      cycle_seconds = fitted.schedule_scale / figures_.hertz;
      call_seconds_ = static_cast<double>(compiled_cycles[0]) * cycle_seconds;
      step_cycles = static_cast<double>(compiled_cycles[1]);
      seconds_.assign(compiled_cycles.begin() + 2, compiled_cycles.end());
      seconds_.resize(segments_.size());
      for (size_t i = 0; i < segments_.size(); ++i)
        seconds_[i] /= static_cast<double>(segments_[i].copies);
    } else {
      seconds_ = CyclesOf(segments_, fitted.overlap);
    }
    for (double& cycles : seconds_) cycles *= cycle_seconds;
    step_seconds_ = step_cycles * cycle_seconds;
  }

  bool IsTiled(const BufferSpec& buffer) const {
    return buffer.space == Space::kVmem && core_.name().kind == CoreKind::kTensorCore;
  }

  double Book(Channel& channel, double earliest, int64_t bytes, double rate) {
    channel.ForgetBefore(now_);
    return channel.Book(earliest, static_cast<double>(bytes) / rate);
  }

  double BookHbm(double earliest, int64_t bytes) {
    hbm_bytes_ += bytes;
    return hbm_.Book(earliest, static_cast<double>(bytes) / hbm_rate_);
  }

  double LatencyOf(bool fetches) const {
    return figures_.fitted.dma_seconds * (fetches ? 1 : kWriteLatencyShare);
  }

  // Fetches and writes take turns, so one that has not ended is slowed by one the other way.
  void ShareHbm(bool fetches, double earliest, double seconds, const End& end) {
    for (std::deque<End>& ends : unfinished_) {
      while (!ends.empty() && *ends.front() <= earliest) ends.pop_front();
    }
    // Those further back end too early for anything that waits for the last ones to notice.
    constexpr size_t kMostFollowed = 64;
    for (const End& other : unfinished_[fetches ? 0 : 1])
      *other = std::max(*other, std::min(*other + std::min(seconds, *other - earliest), *end));
    std::deque<End>& own = unfinished_[fetches ? 1 : 0];
    if (own.size() == kMostFollowed) own.pop_front();
    own.push_back(end);
  }

  Torus::Route RouteTo(int32_t device) {
    const Torus::Route route = timing_.torus.Between(core_.id().device, device);
    timing_.profile.most_hops = std::max(timing_.profile.most_hops, route.hops);
    return route;
  }

  double SecondsOf(const Torus::Route& route) const {
    const auto later_hops = static_cast<double>(std::max<int64_t>(route.hops - 1, 0));
    return kFirstHopSeconds + later_hops * figures_.calibrated.later_hop_seconds;
  }

  double RateOf(const Torus::Route& route) const {
    return figures_.link_bytes_per_second * (route.hops == 0 ? kWithinChipSpeedUp : 1) / cores_;
  }

  // Otherwise the TrafficCounter does.
  void CountIfDry(const BufferSpec& near, int64_t elements, bool fetches) {
    if (!core_.program().whole) return;
    Traffic& traffic = timing_.profile.traffic[near.name];
    (fetches ? traffic.fetched : traffic.written) += elements * BitsOf(near.type) / 8;
  }

  // Books the moves that lie between two steps, the earliest first.
  void FinishStep(double began) {
    const std::vector<Pending> earlier_writes = std::exchange(after_step_, {});
    const auto book = [&](const Move& move, double start) {
      const double end = BookHbm(start + LatencyOf(move.fetches), move.bytes);
      Note(move.fetches ? Span::Kind::kFetch : Span::Kind::kWrite, move.window->index_site, start,
           end, move.window->spec.name);
      return Pending{move.window, end};
    };
    // A window's moves bunch up, so HBM stands idle for one latency in as many steps as it has
    // copies.
    int copies = 0;
    for (const Move& move : moves_) {
      if (move.window->copies > 1 && (copies == 0 || move.window->copies < copies))
        copies = move.window->copies;
    }
    if (copies > 0 && steps_ > 0)
      hbm_.Book(began + LatencyOf(true),
                figures_.calibrated.step_latencies * LatencyOf(true) / copies);
    for (const Move& move : moves_) {
      if (move.fetches && move.window->copies > 1) before_step_.push_back(book(move, began));
    }
    for (const Move& move : moves_) {
      if (!move.fetches)
        (move.window->copies > 1 ? after_step_ : before_step_).push_back(book(move, now_));
    }
    for (const Pending& write : earlier_writes) AwaitWindow(write);
    for (const Move& move : moves_) {
      if (move.fetches && move.window->copies == 1) before_step_.push_back(book(move, now_));
    }
    moves_.clear();
  }

  void Expect(const Semaphore& semaphore, const Due& due) {
    if (due.amount <= 0) return;
    std::deque<Due>& dues = dues_[&semaphore];
    dues.insert(
        std::ranges::upper_bound(dues, *due.time, {}, [](const Due& one) { return *one.time; }),
        due);
  }

  void Compute(double seconds, SiteId site) {
    Note(Span::Kind::kCompute, site, now_, now_ + seconds, {});
    now_ += seconds;
  }

  void AwaitWindow(const Pending& move) {
    StallUntil(move.end, /*is_for_peer=*/false, move.window->index_site, move.window->spec.name);
  }

  void StallUntil(double time, bool is_for_peer, SiteId site, const std::string& ref) {
    if (time <= now_) return;
    Profile& profile = timing_.profile;
    const double share = (time - now_) / cores_;
    (is_for_peer ? profile.peer_stall_seconds : profile.dma_stall_seconds) += share;
    profile.lines[site].stalled += share;
    Note(Span::Kind::kStall, site, now_, time, ref);
    now_ = time;
  }

  void Note(Span::Kind kind, SiteId site, double begin, double end, const std::string& ref) {
    if (timing_.most_spans == 0 || end <= begin) return;
    Profile& profile = timing_.profile;
    const int64_t step = core_.now().step;
    // Short pieces of one step, such as those between its DMAs, would only be clutter.
    constexpr double kLeastSeconds = 50e-9;
    if (Span* last = last_compute_ ? &profile.spans[*last_compute_] : nullptr;
        kind == Span::Kind::kCompute && last != nullptr && last->end == begin &&
        last->step == step &&
        (last->site == site || std::min(end - begin, last->end - last->begin) < kLeastSeconds)) {
      if (end - begin > last->end - last->begin) last->site = site;
      last->end = end;
    } else if (static_cast<double>(++spans_) * cores_ > static_cast<double>(timing_.most_spans)) {
      profile.has_all_spans = false;
    } else {
      if (kind == Span::Kind::kCompute) last_compute_ = profile.spans.size();
      profile.spans.push_back({kind, core_.index(), site, step, begin, end, ref});
    }
  }

  void AddUp(const Segment& segment, double runs, double seconds) {
    Profile& profile = timing_.profile;
    const double total = runs * seconds / cores_;
    for (size_t i = 0; i < segment.work.cycles.size(); ++i)
      profile.busy_seconds[i] += runs * segment.work.cycles[i] / figures_.hertz / cores_;
    const Work& work = segment.work;
    const double overlap = figures_.fitted.overlap;
    (work.IsBoundByPath(overlap) ? profile.path_seconds
                                 : profile.bound_seconds[static_cast<size_t>(work.busiest())]) +=
        total;
    if (total > 0 && work.TotalCycles(overlap) > 0)
      profile.latency_seconds +=
          total * (1 - work.IssueCycles(overlap) / work.TotalCycles(overlap));
    profile.matrix_seconds.Add(work.matrix, runs / figures_.hertz / cores_);
    profile.flops += runs * segment.work.flops;
    for (const auto& [site, share] : segment.lines) profile.lines[site].busy += total * share;
  }

  Core& core_;
  Timing& timing_;
  const Figures& figures_;
  const std::vector<Segment>& segments_;
  double cores_;
  double hbm_rate_ = 0;
  std::vector<double> seconds_;  // Of each segment.
  double step_seconds_ = 0;
  double call_seconds_ = 0;
  bool has_moving_windows_ = false;

  double now_ = 0;
  double step_began_ = 0;
  std::optional<Started> started_;  // By the present op.
  std::vector<Move> moves_;
  std::vector<Pending> before_step_;  // What must end before the body runs,
  std::vector<Pending> after_step_;   // and before the step after that.
  absl::flat_hash_map<const Semaphore*, std::deque<Due>> dues_;

  std::vector<int64_t> runs_;
  int64_t steps_ = 0;
  int64_t hbm_bytes_ = 0;
  int64_t link_bytes_ = 0;
  int64_t spans_ = 0;
  std::optional<size_t> last_compute_;
  Channel hbm_;
  Channel on_chip_;
  std::array<std::deque<End>, 2> unfinished_;  // Writes to HBM, and fetches from it.
  std::array<Channel, Torus::kLinks> links_out_;
  std::array<Channel, Torus::kLinks> links_in_;
};

}  // namespace

std::unique_ptr<Observer> MakeTimingObserver(Core& core) {
  return std::make_unique<TimingObserver>(core);
}

}  // namespace smalti::interp
