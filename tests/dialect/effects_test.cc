#include "dialect/effects.h"

#include <gtest/gtest.h>

#include <string>

#include "dialect/context.h"
#include "dialect/optimize.h"
#include "dialect/source.h"

namespace smalti {
namespace {

using enum Effect;

// Its ops need not be registered, so it is not verified.
class Kernel {
 public:
  explicit Kernel(const std::string& body) : context(makeContext()) {
    context->allowUnregisteredDialects();
    module = parseUnverified(R"(
      !tile = !smalti.ref<8x128xf32, vmem>
      !row = !smalti.ref<1x128xf32, vmem>
      !done = !smalti.ref<dma_semaphore>
      !v = vector<8x128xf32>
      smalti.kernel @k(%i: parallel 4) attributes {collective_id = 0} {
        %x = smalti.input : tensor<8x128xf32> -> !tile
        %out = smalti.output : tensor<8x128xf32> -> !tile
        %scratch = smalti.scratch : !tile
        %done = smalti.scratch : !done
        %c0 = arith.constant 0 : i32
        %zeros = arith.constant dense<0.0> : !v
      )" + body + "}",
                             "test.mlir", context.get());
  }

  KernelOp op() { return *module->getOps<KernelOp>().begin(); }
  mlir::Operation* last() { return &op().getBody()->back(); }
  mlir::Value input() { return op().getInputs()[0].getRef(); }
  mlir::Value scratch() { return op().getScratches()[0].getRef(); }

 private:
  std::unique_ptr<mlir::MLIRContext> context;
  mlir::OwningOpRef<mlir::ModuleOp> module;
};

bool isOrdered(const std::string& body) { return stepsMustRunInOrder(Kernel(body).op()); }

TEST(Effects, AnUnknownOpWritesItsRefsAndRunsInOrder) {
  Kernel kernel(R"(
    %row = smalti.slice %scratch[%i, %c0] : !tile -> !row
    scf.for %k = %c0 to %i step %i : i32 {
      %unused = "other.op"(%row) : (!row) -> i32
    })");
  optimize(kernel.op());
  EXPECT_EQ(effectsOnBuffer(kernel.scratch()), Effects({kUnknown, kRead, kWrite}));
  EXPECT_TRUE(effectsOnBuffer(kernel.input()).empty());
  EXPECT_TRUE(stepsMustRunInOrder(kernel.op()));
  EXPECT_TRUE(isOrdered(R"("other.op"() : () -> ())"));
}

TEST(Effects, AnOpThatPassesOnARefWithoutBeingAViewIsUnknown) {
  Kernel kernel(R"(
    %yes = arith.constant true
    %either = arith.select %yes, %x, %scratch : !tile)");
  EXPECT_TRUE(effectsOnBuffer(kernel.input()).has(kWrite));
}

// One that does not is slow but safe, so nothing else would notice.
TEST(Effects, EveryOpOfTheDialectDeclaresThem) {
  const std::unique_ptr<mlir::MLIRContext> context = makeContext();
  int count = 0;
  for (const mlir::RegisteredOperationName name : context->getRegisteredOperations()) {
    if (!mlir::isa<SmaltiDialect>(name.getDialect())) continue;
    ++count;
    const bool isStructure = name.hasInterface<DeclarationOpInterface>() ||
                             name.getTypeID() == mlir::TypeID::get<KernelOp>() ||
                             name.getTypeID() == mlir::TypeID::get<SubcoresOp>();
    EXPECT_TRUE(isStructure || name.hasInterface<mlir::MemoryEffectOpInterface>() ||
                name.hasTrait<mlir::OpTrait::HasRecursiveMemoryEffects>())
        << name.getStringRef().str();
  }
  EXPECT_GT(count, 60);
}

TEST(Effects, AnAccessThroughViewsIsOfTheirRoot) {
  Kernel kernel(R"(
    %same = smalti.annotate %x {no_hazard} : !tile
    %row = smalti.slice %same[%i, %c0] : !tile -> !row
    %one = arith.constant dense<1.0> : vector<1x128xf32>
    smalti.store %one, %row[%c0, %c0] : vector<1x128xf32> -> !row)");
  EXPECT_EQ(rootOf(mlir::cast<StoreOp>(kernel.last()).getRef()), kernel.input());
  EXPECT_EQ(effectsOnBuffer(kernel.input()), Effects({kWrite}));
  EXPECT_TRUE(stepsMustRunInOrder(kernel.op()));
}

TEST(Effects, ADmaHasAnEffectOnEachOfItsEnds) {
  Kernel local("smalti.dma_start source(%x : !tile) target(%scratch : !tile, %done : !done)");
  EXPECT_EQ(effectsOf(local.last()), Effects({kRead, kWrite, kStartDma, kSemaphore}));
  EXPECT_EQ(effectsOnBuffer(local.input()), Effects({kRead}));
  EXPECT_EQ(effectsOnBuffer(local.scratch()), Effects({kWrite}));

  Kernel remote(R"(
    smalti.dma_start source(%x : !tile, %done : !done) target(%scratch : !tile, %done : !done)
        device %i)");
  EXPECT_EQ(effectsOnBuffer(remote.scratch()), Effects({kWrite, kSend, kSendToDevice}));
  EXPECT_TRUE(remote.op().communicates());
}

// Kernels often describe the amount with any ref of the right size.
TEST(Effects, AWaitDoesNotWriteItsTarget) {
  Kernel kernel("smalti.dma_wait source(%x : !tile) target(%x : !tile, %done : !done) on target");
  EXPECT_EQ(effectsOnBuffer(kernel.input()), Effects({kAwaitDma}));
  EXPECT_FALSE(stepsMustRunInOrder(kernel.op()));
}

TEST(Effects, AWholeOutputOrdersTheStepsUnlessOnlyDmasWriteIt) {
  const std::string array = R"(
    %array = smalti.output : tensor<8x128xf32> -> !smalti.ref<8x128xf32, hbm>
    smalti.dma_start source(%x : !tile) target(%array : !smalti.ref<8x128xf32, hbm>, %done : !done)
  )";
  EXPECT_FALSE(isOrdered(array));
  EXPECT_TRUE(isOrdered(array + R"(
    smalti.dma_start source(%array : !smalti.ref<8x128xf32, hbm>) target(%out : !tile, %done : !done))"));
  EXPECT_TRUE(isOrdered(
      array + "smalti.store %zeros, %array[%c0, %c0] : !v -> !smalti.ref<8x128xf32, hbm>"));
}

TEST(Effects, StateThatIsInNoRefOrdersTheSteps) {
  for (const char* body :
       {"%bits = smalti.prng_bits : vector<8x128xi32>",
        "smalti.mxu_push %zeros unit 0 register 0 : !v", R"(smalti.scope { smalti.print "step" })",
        R"(smalti.print_ref "tile", %scratch : !tile)",
        "%barrier = smalti.barrier_semaphore : !smalti.ref<semaphore>",
        R"(%go = smalti.alloc : !smalti.ref<semaphore>
                              smalti.semaphore_signal %go, %i core %c0 : !smalti.ref<semaphore>)"}) {
    EXPECT_TRUE(isOrdered(body)) << body;
  }
}

TEST(Effects, ScratchOutputsAndHintsDoNot) {
  for (const char* body :
       {"smalti.store %zeros, %out[%c0, %c0] : !v -> !tile",
        "smalti.store %zeros, %scratch[%c0, %c0] : !v -> !tile",
        "smalti.dma_start source(%x : !tile) target(%out : !tile, %done : !done)",
        "smalti.prng_seed %i", "smalti.delay %i",
        R"(%ok = arith.constant true
                              smalti.assert %ok, "never")",
        R"(%a = smalti.alloc : !tile
                              %b = smalti.alloc : !tile
                              smalti.union %a, %b groups [1, 1] : !tile, !tile)"}) {
    EXPECT_FALSE(isOrdered(body)) << body;
  }
}

}  // namespace
}  // namespace smalti
