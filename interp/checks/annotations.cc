// Catches an untrue promise of `pltpu.annotate`: a store to elements that are loaded as `no_store`,
// and a `no_hazard_no_deps` access that must follow such a store. The other two are always sound.
// Misses a pair in different grid steps, and for `no_hazard_no_deps` one with a wait in between:
// JAX exempts "global memory barriers", and does not say which ops those are.
#include <algorithm>
#include <vector>

#include "absl/strings/str_cat.h"
#include "interp/checks/checks.h"
#include "interp/machine/wording.h"

namespace smalti::interp {

namespace {

class AnnotationCheck : public Check, public AccessObserver {
 public:
  using Check::Check;

  void OnGridStep() override { accesses_.clear(); }
  void OnWait(SemaphoreRef /*semaphore*/, int64_t /*amount*/) override {
    for (AnnotatedAccess& past : accesses_) past.promises.no_dependences = false;
  }
  void OnFree(Buffer& buffer) override {
    std::erase_if(accesses_,
                  [&](const AnnotatedAccess& past) { return past.access.buffer == &buffer; });
  }

  void OnAccess(const Access& access) override {
    const bool is_plain = access.kind == AccessKind::kLoad || access.kind == AccessKind::kStore;
    if (!access.buffer->spec->annotated || !is_plain) return;
    const AnnotatedAccess current{access, core_.now(),
                                  core_.program().PromisesAt(core_.now().site)};
    if (access.writes && current.promises.no_store) return ReportStore(current, nullptr);
    if (!access.writes && !current.promises.no_store && !current.promises.no_dependences) return;
    for (const AnnotatedAccess& past : accesses_) {
      if (past.access.buffer == access.buffer) Compare(past, current);
    }
    if (!access.writes && !current.promises.no_store) return;
    if (accesses_.size() == kMostAccesses)
      accesses_.erase(accesses_.begin(), accesses_.begin() + kMostAccesses / 2);
    accesses_.push_back(current);
  }

 private:
  static constexpr size_t kMostAccesses = 256;

  struct AnnotatedAccess {
    Access access;
    ProgramPoint at;
    AccessPromises promises;
  };

  void Compare(const AnnotatedAccess& past, const AnnotatedAccess& current) {
    const AnnotatedAccess& store = past.access.writes ? past : current;
    const AnnotatedAccess& other = past.access.writes ? current : past;
    const bool breaks_no_store = store.access.writes && other.promises.no_store;
    // A store after a load mostly takes its value from it, and such dependences are kept.
    const bool breaks_order =
        past.access.writes && past.promises.no_dependences && current.promises.no_dependences;
    if ((!breaks_no_store && !breaks_order) ||
        !FindOverlap(past.access.region, current.access.region))
      return;
    breaks_no_store ? ReportStore(store, &other) : ReportDependence(past, current);
  }

  void ReportStore(const AnnotatedAccess& store, const AnnotatedAccess* load) {
    const BufferSpec& buffer = *store.access.buffer->spec;
    core_.log().Add(
        {FindingKind::kFalseAssumption, kCallSite, kCallSite, &buffer}, [&](Finding& finding) {
          finding.message =
              absl::StrCat(Quoted(buffer), " is stored to, though it is annotated `no_store`");
          AddBuffer(finding, core_, buffer);
          AddLabel(finding, core_, store.at, "stored to here");
          if (load != nullptr) AddLabel(finding, core_, load->at, "loaded as `no_store` here");
          finding.notes.emplace_back(
              "the TPU compiler may load such a value at any time, and so before or after the "
              "store");
          finding.help = "drop `no_store`, or fill the ref with a DMA";
        });
  }

  void ReportDependence(const AnnotatedAccess& store, const AnnotatedAccess& later) {
    const BufferSpec& buffer = *store.access.buffer->spec;
    core_.log().Add({FindingKind::kFalseAssumption, later.at.site, store.at.site, &buffer},
                    [&](Finding& finding) {
                      finding.message = absl::StrCat(
                          "an access to ", Quoted(buffer),
                          " must follow a store, though both are annotated `no_hazard_no_deps`");
                      AddBuffer(finding, core_, buffer);
                      AddLabel(finding, core_, later.at,
                               later.access.writes ? "overwritten here" : "loaded here");
                      AddLabel(finding, core_, store.at, "stored here");
                      finding.notes.emplace_back("the TPU compiler may reorder the two");
                      finding.help = "promise only `no_hazard`, which keeps their order";
                    });
  }

  std::vector<AnnotatedAccess> accesses_;  // The latest stores and `no_store` loads of this step.
};

}  // namespace

std::unique_ptr<Observer> MakeAnnotationCheck(Core& core) {
  std::vector<Buffer*> buffers = BuffersThatAre(core, &BufferSpec::annotated);
  std::erase_if(buffers, [](const Buffer* buffer) { return !buffer->spec->written; });
  for (Buffer* buffer : buffers) ++buffer->watchers;
  return buffers.empty() ? nullptr : std::make_unique<AnnotationCheck>(core);
}

}  // namespace smalti::interp
