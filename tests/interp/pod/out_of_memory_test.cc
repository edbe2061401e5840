// Fails each allocation of a Storage in turn, on whichever thread makes it.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <functional>
#include <latch>
#include <new>
#include <string>
#include <thread>
#include <vector>

#include "absl/strings/str_replace.h"
#include "interp/plan/plan.h"
#include "interp/pod/pod.h"
#include "interp/threads/thread_pool.h"

namespace {

// The allocation that takes this to zero fails.
std::atomic<int64_t> allocations_left = 0;

}  // namespace

// The linker sends the aligned `operator new` here.
void* RealNew(size_t bytes, std::align_val_t alignment) asm("__real__ZnwmSt11align_val_t");
// NOLINTNEXTLINE(misc-use-internal-linkage)
void* FailingNew(size_t bytes, std::align_val_t alignment) asm("__wrap__ZnwmSt11align_val_t");
void* FailingNew(size_t bytes, std::align_val_t alignment) {
  if (--allocations_left == 0) throw std::bad_alloc();
  return RealNew(bytes, alignment);
}

namespace smalti::interp {
namespace {

using testing::Each;
using testing::HasSubstr;

// Neither thread goes on until both have come.
void RunOnTwoThreads(const std::function<void(bool is_worker)>& work) {
  const std::thread::id caller = std::this_thread::get_id();
  std::latch both(2);
  RunTogether(2, [&] {
    both.arrive_and_wait();
    work(std::this_thread::get_id() != caller);
  });
}

TEST(OutOfMemory, ReachesTheCallerFromAnyThreadAndLeavesTheWorkersUsable) {
  for (const bool on_worker : {false, true}) {
    const auto fail = [&](bool is_worker) {
      if (is_worker == on_worker) throw std::bad_alloc();
    };
    EXPECT_THROW(RunOnTwoThreads(fail), std::bad_alloc);
    std::atomic<int> workers = 0;
    RunOnTwoThreads([&](bool is_worker) { workers += is_worker ? 1 : 0; });
    EXPECT_EQ(workers, 1);
  }
}

// It allocates as its call is made, since it writes an operand; as it runs; and as its DMA lands in
// part of an undefined buffer, whose odd rows make it keep a taint for each element.
constexpr const char* kSwap = R"(
smalti.kernel @swap() {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %x = smalti.input : tensor<8x125xi32> -> FAR
  %o = smalti.output : tensor<8x125xi32> -> FAR
  %room = smalti.scratch : !smalti.ref<64x125xi32, vmem>
  %sent = smalti.scratch : SEMAPHORE
  %came = smalti.scratch : SEMAPHORE
  %near = smalti.slice %room[%c0, %c0] : !smalti.ref<64x125xi32, vmem> -> NEAR
  %me = smalti.device_id
  %other = arith.xori %me, %c1 : i32
  smalti.dma_start source(%x : FAR, %sent : SEMAPHORE) target(%near : NEAR, %came : SEMAPHORE) device %other
  smalti.dma_wait source(%x : FAR, %sent : SEMAPHORE) target(%near : NEAR, %came : SEMAPHORE) on source
  smalti.dma_wait source(%x : FAR, %sent : SEMAPHORE) target(%near : NEAR, %came : SEMAPHORE) on target
  smalti.dma_start source(%near : NEAR) target(%x : FAR, %came : SEMAPHORE)
  smalti.dma_wait source(%near : NEAR) target(%x : FAR, %came : SEMAPHORE) on target
  smalti.dma_start source(%x : FAR) target(%o : FAR, %came : SEMAPHORE)
  smalti.dma_wait source(%x : FAR) target(%o : FAR, %came : SEMAPHORE) on target
})";

using Outputs = std::array<std::vector<int32_t>, 2>;

std::vector<Finding> Swap(const Program& program, int32_t hosts, Outputs& outputs) {
  // A new pod has a new thread, with no memory in its pool.
  std::array<Pod, 2> pods;
  for (int32_t host = 0; host < 2; ++host) {
    pods[host].Join(host, [&, host](int32_t to, std::string bytes) {
      pods[to].Receive(host, std::move(bytes));
    });
  }
  std::array<RunResult, 2> results;
  const auto run = [&](int32_t device) {
    const std::vector<int32_t> x(8 * 125, device);
    const void* in = x.data();
    outputs[device].assign(x.size(), -1);
    void* out = outputs[device].data();
    PendingCall pending{.program = &program,
                        .operands = {&in, 1},
                        .results = {&out, 1},
                        .options = {.chip = FindChip("v6e"), .device_id = device},
                        .config = {.run = 1, .devices = {0, 1}, .hosts = {0, hosts - 1}}};
    results[device] = pods[pending.config.hosts[device]].Run(pending);
  };
  std::thread second(run, 1);
  run(0);
  second.join();
  for (Pod& pod : pods) pod.Leave();
  std::vector<Finding> findings = results[0].findings;
  findings.insert(findings.end(), results[1].findings.begin(), results[1].findings.end());
  // The kernel writes its input on purpose.
  std::erase_if(findings,
                [](const Finding& finding) { return finding.kind == FindingKind::kInputWrite; });
  return findings;
}

TEST(OutOfMemory, OnThePodsThreadEndsEveryDevicesCallWithAFinding) {
  const Planned planned =
      Plan(absl::StrReplaceAll(kSwap, {{"FAR", "!smalti.ref<8x125xi32, hbm>"},
                                       {"NEAR", "!smalti.ref<8x125xi32, vmem>"},
                                       {"SEMAPHORE", "!smalti.ref<dma_semaphore>"}}),
           "swap.mlir");
  ASSERT_EQ(planned.index(), 0) << Render(std::get<Finding>(planned), false);
  for (const int32_t hosts : {1, 2}) {
    int failures = 0;
    for (int64_t failing = 1;; ++failing) {
      Outputs outputs;
      allocations_left = failing;
      const std::vector<Finding> findings = Swap(*std::get<0>(planned), hosts, outputs);
      const bool has_failed = allocations_left.exchange(0) <= 0;
      for (const Finding& finding : findings)
        EXPECT_THAT(finding.message, HasSubstr("memory")) << failing << Render(finding, false);
      failures += findings.empty() ? 0 : 1;
      if (findings.empty()) {
        EXPECT_THAT(outputs[0], Each(1)) << failing;
        EXPECT_THAT(outputs[1], Each(0)) << failing;
      }
      if (!has_failed) break;
    }
    EXPECT_GE(failures, 6);
  }
}

}  // namespace
}  // namespace smalti::interp
