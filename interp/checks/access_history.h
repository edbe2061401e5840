// The finished accesses to buffers that several cores can reach. Only a core's last read and last
// write of each region are kept: whatever comes after those comes after its earlier ones too.
#ifndef SMALTI_INTERP_CHECKS_ACCESS_HISTORY_H_
#define SMALTI_INTERP_CHECKS_ACCESS_HISTORY_H_

#include <cstdint>
#include <map>
#include <memory>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/node_hash_map.h"
#include "absl/functional/function_ref.h"
#include "interp/checks/in_flight_dmas.h"
#include "interp/machine/observer.h"
#include "interp/memory/region.h"
#include "interp/memory/vector_clock.h"

namespace smalti::interp {

struct PastAccess {
  Access access;
  ProgramPoint at;
  Epoch ended;
  std::shared_ptr<const RemoteDma> remote{};  // Of a DMA between cores, whose end both see.
  int64_t order = 0;                          // Counts what has been recorded.
};

class AccessHistory {
 public:
  void Record(PastAccess past);
  // Those that overlap, where either writes, and that do not happen before `clock`. All of
  // `own_agent`'s do.
  void ForEachUnordered(const Access& access, const VectorClock& clock, int32_t own_agent,
                        absl::FunctionRef<void(const PastAccess&, const Hull&)> visit) const;
  // Whether two cores' unordered accesses give the same result in either order, because one repeats
  // what memory holds. `earlier` ran first.
  bool IsRepetition(const Access& access, const VectorClock& clock, const PastAccess& earlier,
                    const Hull& overlap) const;

 private:
  using ByOffset = std::multimap<int64_t, PastAccess>;

  // Those of one buffer, agent, direction and kind of write.
  struct Track {
    // By the bit width of their reach, so that one long access does not slow every search.
    std::map<int, ByOffset> by_reach;
    int64_t count = 0;
    uint32_t latest_time = 0;
    absl::flat_hash_map<SiteId, std::pair<int, int64_t>> last_of_site;
  };

  // Which agents may have accessed each part of a buffer, so that a search passes over the others.
  class AgentFilter {
   public:
    static uint64_t BitOf(int32_t agent) { return uint64_t{1} << (agent & 63); }

    void Add(const Access& access, int32_t agent);
    uint64_t Near(const Region& region) const;

   private:
    int shift_ = 0;  // From an offset to its part.
    std::vector<uint64_t> parts_;
    uint64_t anywhere_ = 0;
  };

  struct BufferHistory {
    std::map<std::tuple<int32_t, bool, WriteKind>, Track> tracks;
    AgentFilter agents;
  };

  // Among those that may reach from `first` to `last`.
  static void ForEachNear(const Track& track, int64_t first, int64_t last,
                          absl::FunctionRef<void(const PastAccess&)> visit);
  static bool Extend(Track& track, const PastAccess& past);
  static void Insert(Track& track, const PastAccess& past);

  absl::node_hash_map<const Buffer*, BufferHistory> buffers_;
  int64_t recorded_ = 0;
};

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_CHECKS_ACCESS_HISTORY_H_
