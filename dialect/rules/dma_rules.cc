// DMAs, memory spaces and a kernel's parameters.

#include "dialect/dialect.h"
#include "dialect/effects.h"
#include "dialect/rules/names.h"
#include "dialect/rules/rule.h"
#include "dialect/rules/tiling.h"

using namespace mlir;

namespace smalti::rules {
namespace {

using enum Confidence;

MemorySpace spaceOf(Value ref) { return cast<RefType>(rootOf(ref).getType()).getSpace(); }

bool signalsRegularSemaphore(DmaStartOp op) {
  return op.getTargetSemaphore() &&
         isa<SemaphoreType>(op.getTargetSemaphore().getType().getElementType());
}

// How many of a slice's axes leave gaps in its source, so that a DMA needs a stride for each.
int64_t gapsIn(Value ref) {
  auto slice = ref.getDefiningOp<SliceOp>();
  if (!slice) return 0;
  int64_t gaps = 0;
  bool repeats = false;
  for (const auto [size, whole] :
       llvm::zip(slice.getType().getShape(), slice.getSource().getType().getShape())) {
    gaps += repeats && size != whole ? 1 : 0;
    repeats = repeats || size != 1;
  }
  return gaps;
}

MaybeMatch matchRunTimeHostPage(DmaStartOp op, const Context& context) {
  if (spaceOf(op.getTarget()) != MemorySpace::Host) return std::nullopt;
  for (Value ref = op.getTarget(); ref; ref = viewSourceOf(ref)) {
    auto slice = ref.getDefiningOp<SliceOp>();
    if (slice && slice.getType().getRank() > 2 &&
        !context.integers.of(slice.getOffsets()[0]).constant())
      return Match{.ref = ref};
  }
  return std::nullopt;
}

MaybeMatch matchShortRun(DmaStartOp op, const Context& context) {
  for (const TypedValue<RefType> ref : {op.getSource(), op.getTarget()}) {
    const RefType type = ref.getType();
    const Tiling tiling = tilingOf(ref, context.chip);
    if (!tiling.isKnown || type.getRank() < 2 || tiling.width <= kLanes ||
        tiling.rows <= tiling.packing)
      continue;
    if (type.getShape().take_back(2) == ArrayRef<int64_t>({tiling.packing, kLanes}))
      return Match{.ref = ref};
  }
  return std::nullopt;
}

MaybeMatch matchSmallInternalScratch(KernelOp op) {
  constexpr int64_t kLargestRefused = 512;
  const auto bytes = dyn_cast_or_null<IntegerAttr>(
      NamedAttrList(op.getHintsAttr()).get("internal_scratch_in_bytes"));
  if (!bytes || bytes.getInt() <= 0 || bytes.getInt() > kLargestRefused) return std::nullopt;
  return Match{.facts = {{"bytes", std::to_string(bytes.getInt())}}};
}

constexpr std::string_view kSemaphoreRemedy = "give the DMA a pltpu.SemaphoreType.DMA";

}  // namespace

std::vector<Rule> dmaRules() {
  return {
      {.name = "regular-semaphore-with-many-strides",
       .condition = "A DMA signals a regular semaphore, and its slice leaves gaps along four axes "
                    "or more. Fewer may be refused too.",
       .confidence = kCertain,
       .problem =
           "this DMA has so many strides that it must be split, and it signals a regular semaphore",
       .message = "Not implemented: Non-DMA semaphores in transfers that require unrolling.",
       .remedy = kSemaphoreRemedy,
       .evidence = "JAX's test_unrolled_dma_with_regular_semaphore_raises",
       .matcher = on<DmaStartOp>([](DmaStartOp op) {
         return matchIf(signalsRegularSemaphore(op) &&
                        std::max(gapsIn(op.getSource()), gapsIn(op.getTarget())) >= 4);
       })},
      {.name = "dma-to-run-time-host-page",
       .condition = "A DMA to host memory, at a run-time index of a leading axis.",
       .chips = {.last = 4},
       .confidence = kCertain,
       .problem = "this DMA goes to a run-time page of {ref}, which is on the host",
       .message = "LLO_CHECK failure: multiplier_in_bytes % word_size == 0",
       .citesOp = false,
       .remedy = "use a constant page, under pl.when if need be, or copy to HBM",
       .evidence = "JAX issue 40200; pallas-tpu-tutorial, chapter02",
       .lastLibtpu = "0.0.49",
       .matcher = on<DmaStartOp>(matchRunTimeHostPage)},
      {.name = "dma-from-host-to-vmem",
       .condition = "A DMA from host memory to VMEM.",
       .chips = {.last = 4},
       .confidence = kCertain,
       .problem = "this DMA goes straight from the host to VMEM",
       .message = "Unimplemented DMA from host to vmem",
       .citesOp = false,
       .remedy = "copy through HBM",
       .evidence = "pallas-tpu-tutorial, chapter02",
       .lastLibtpu = "0.0.49",
       .matcher = on<DmaStartOp>([](DmaStartOp op) {
         return matchIf(spaceOf(op.getSource()) == MemorySpace::Host &&
                        spaceOf(op.getTarget()) == MemorySpace::Vmem);
       })},
      {.name = "short-dma",
       .condition = "A DMA takes one row of 128 words out of a wider array.",
       .chips = {.last = 3},
       .confidence = kCertain,
       .problem = "this DMA moves runs of only 512 bytes of {ref}",
       .message = "The contiguous inner slice in the DMA transfer",
       .remedy = "take twice as many rows",
       .evidence = "JAX's test_emit_pipeline_small_window",
       .matcher = on<DmaStartOp>(matchShortRun)},
      {.name = "regular-semaphore",
       .condition = "A DMA signals a regular semaphore.",
       .chips = {.last = 5},
       .confidence = kProbable,
       .problem = "this DMA signals a regular semaphore, which needs v6e or later",
       .message = "",
       .remedy = kSemaphoreRemedy,
       .evidence = "a skip in JAX's tpu_pallas_test.py (August 2026)",
       .matcher =
           on<DmaStartOp>([](DmaStartOp op) { return matchIf(signalsRegularSemaphore(op)); })},
      {.name = "narrow-indirect-dma",
       .condition = "An indirect DMA of elements that are not 32 bits, unless the author has laid "
                    "them out in words with a reinterpreting cast, as MaxText does.",
       .isForSparseCore = true,
       .confidence = kCertain,
       .problem = "this indirect DMA moves elements of {type}",
       .message = "'sc_tpu.enqueue_indirect_transfer' op Not implemented: only 32-bit elements are "
                  "supported.",
       .citesOp = false,
       .remedy = "pack the elements into int32 words before the kernel, and unpack them in it",
       .evidence = "JAX issue 39577, and pull request 39854, which documents it",
       .matcher = on<IndirectDmaStartOp>([](IndirectDmaStartOp op) -> MaybeMatch {
         if (packingOf(op.getSource().getType()) == 1 || isUntiled(op.getSource()))
           return std::nullopt;
         return Match{.facts = {{"type", spellElement(op.getSource().getType())}},
                      .ref = op.getSource()};
       })},
      {.name = "cmem-scratch",
       .condition = "Scratch in CMEM.",
       .confidence = kCertain,
       .problem = "{ref} is scratch in CMEM",
       .message = "Scratch memref allocation only supported for vmem, smem and semaphore_mem",
       .citesOp = false,
       .remedy = "put it in VMEM",
       .evidence = "JAX issue 39615; pallas-tpu-tutorial, chapter02",
       .lastLibtpu = "0.0.49",
       .matcher = on<ScratchOp>([](ScratchOp op) {
         return spaceOf(op.getRef()) == MemorySpace::Cmem ? MaybeMatch(Match{.ref = op.getRef()})
                                                          : std::nullopt;
       })},
      {.name = "internal-scratch",
       .condition = "`internal_scratch_in_bytes` is from 1 to 512. The true minimum is higher, and "
                    "not published.",
       .confidence = kCertain,
       .problem = "internal_scratch_in_bytes is {bytes}, which is less than the compiler needs",
       .message = "Requested internal scratch size {bytes} needs to be at least",
       .citesOp = false,
       .remedy = "leave it unset",
       .evidence = "JAX's test_set_internal_scratch_size",
       .matcher = on<KernelOp>(matchSmallInternalScratch)},
      {.name = "empty-operand",
       .condition = "A window onto an array with no elements.",
       .confidence = kProbable,
       .problem = "{ref} has no elements",
       .message = "",
       .citesOp = false,
       .remedy = "skip the call when the array is empty",
       .evidence = "one report",
       .matcher = on<InputOp>([](InputOp op) {
         const bool isEmpty = !op.isArrayItself() && op.getArrayType().getNumElements() == 0;
         return isEmpty ? MaybeMatch(Match{.ref = op.getRef()}) : std::nullopt;
       })},
  };
}

}  // namespace smalti::rules
