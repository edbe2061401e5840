// Smalti's matmul beside OpenBLAS and oneDNN: square row-major blocks, one thread, packing
// included. Contenders take turns, and each figure is the median GFLOP/s of its turns, in thread
// CPU time. Run it with OMP_NUM_THREADS=1; DNNL_MAX_CPU_ISA and OPENBLAS_CORETYPE pick the
// libraries' kernels.
#include <cblas.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <oneapi/dnnl/dnnl.hpp>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "bench/matmul/operands.h"
#include "bench/matmul/peak.h"
#include "interp/matmul/matmul.h"
#include "tests/interp/matmul/paths.h"

namespace smalti::bench {
namespace {

using interp::ElementType;
using interp::Lane;

constexpr int kTurns = 15;
constexpr int kRun = 128;

struct Operands {
  int size;
  ElementType type;
  std::byte* lhs;
  std::byte* rhs;
  Lane* out;
};

struct Contender {
  std::string name;
  std::function<void()> multiply;
};

Contender Smalti(const interp::matmul::Kernels* path, const Operands& o) {
  const interp::MatmulProblem problem = {.m = o.size,
                                         .n = o.size,
                                         .k = o.size,
                                         .lhs = {o.lhs, o.type, o.size, 1},
                                         .rhs = {o.rhs, o.type, o.size, 1},
                                         .out = o.out,
                                         .out_row_stride = o.size,
                                         .accumulate = false,
                                         .precision = o.type == ElementType::kF32
                                                          ? interp::MatmulPrecision::kF32
                                                          : interp::MatmulPrecision::kBf16};
  return {std::string("Smalti ") + path->name, [=] { MatmulWith(*path, problem); }};
}

Contender OpenBlas(const Operands& o) {
  return {std::string("OpenBLAS ") + openblas_get_corename(), [=] {
            cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, o.size, o.size, o.size, 1,
                        reinterpret_cast<float*>(o.lhs), o.size, reinterpret_cast<float*>(o.rhs),
                        o.size, 0, reinterpret_cast<float*>(o.out), o.size);
          }};
}

// One call of oneDNN, for `depth` products from `first` on. Its primitive is made outside the
// timing. Throws if this CPU lacks the type.
Contender OneDnnCall(const Operands& o, int first, int depth) {
  using Type = dnnl::memory::data_type;
  const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  const auto matrix = [&](Type type, int rows, int columns, void* data) {
    return dnnl::memory({{rows, columns}, type, {o.size, 1}}, engine, data);
  };
  const Type narrow = IsFloat(o.type) ? Type::bf16 : Type::s8;
  const Type type = o.type == ElementType::kF32 ? Type::f32 : narrow;
  const int offset = first * StoredBytes(o.type);
  const dnnl::memory lhs = matrix(type, o.size, depth, o.lhs + offset);
  const dnnl::memory rhs = matrix(type, depth, o.size, o.rhs + offset * o.size);
  const dnnl::memory out = matrix(IsFloat(o.type) ? Type::f32 : Type::s32, o.size, o.size, o.out);
  dnnl::post_ops after;
  if (first > 0) after.append_sum();
  dnnl::primitive_attr attributes;
  attributes.set_post_ops(after);
  // oneDNN 2's form, as in Debian 12.
  const dnnl::matmul::primitive_desc plan({lhs.get_desc(), rhs.get_desc(), out.get_desc()},
                                          attributes, engine);
  const std::unordered_map<int, dnnl::memory> arguments = {
      {DNNL_ARG_SRC, lhs}, {DNNL_ARG_WEIGHTS, rhs}, {DNNL_ARG_DST, out}};
  return {
      std::string("oneDNN ") + plan.impl_info_str(),
      [engine, arguments, matmul = dnnl::matmul(plan), stream = dnnl::stream(engine)]() mutable {
        matmul.execute(stream, arguments);
        stream.wait();
      }};
}

// The nearest that oneDNN comes to the order of matmul.h.
Contender OneDnnInRuns(const Operands& o) {
  std::vector<Contender> calls;
  for (int first = 0; first < o.size; first += kRun) calls.push_back(OneDnnCall(o, first, kRun));
  return {calls.back().name + " in runs", [calls] {
            for (const Contender& call : calls) call.multiply();
          }};
}

std::vector<Contender> Contenders(const Operands& o) {
  std::vector<Contender> all;
  const auto& paths = interp::matmul::AllPaths();
  for (const auto* path : paths) {
    if (path == paths.front() || path != paths.back()) all.push_back(Smalti(path, o));
  }
  if (o.type == ElementType::kF32) all.push_back(OpenBlas(o));
  try {
    all.push_back(OneDnnCall(o, 0, o.size));
    if (IsFloat(o.type)) all.push_back(OneDnnInRuns(o));
  } catch (const dnnl::error& error) {
    std::printf("oneDNN has no %s matmul here: %s\n", NameOf(o.type), error.what());
  }
  return all;
}

// Returns the share of results with the reference's bits. Exits if a float is not even close.
// Without VNNI, oneDNN's integer sums saturate.
double SameBits(const Contender& contender, const Operands& o, const std::vector<Lane>& reference) {
  std::fill_n(o.out, reference.size(), ~Lane{0});
  contender.multiply();
  double same = 0;
  for (size_t i = 0; i < reference.size(); ++i) {
    same += o.out[i] == reference[i];
    if (!IsFloat(o.type) ||
        std::abs(std::bit_cast<float>(o.out[i]) - std::bit_cast<float>(reference[i])) < 1e-3) {
      continue;
    }
    std::fprintf(stderr, "%s disagrees with Smalti at element %zu\n", contender.name.c_str(), i);
    std::exit(1);
  }
  return same / reference.size();
}

void Compare(ElementType type, int size) {
  const auto inputs = RandomElements(type, 2 * size * size);
  const auto out = hwy::AllocateAligned<Lane>(size * size);
  const Operands operands = {size, type, inputs.get(), &inputs[size * size * StoredBytes(type)],
                             out.get()};
  const std::vector<Contender> contenders = Contenders(operands);
  contenders.front().multiply();
  const std::vector<Lane> reference(out.get(), out.get() + size * size);
  const double operations = 2.0 * size * size * size;
  const int calls = std::max(1, static_cast<int>(5e8 / operations));
  std::vector<std::vector<double>> rates(contenders.size());
  for (int turn = 0; turn < kTurns; ++turn) {
    for (size_t i = 0; i < contenders.size(); ++i) {
      const double start = ThreadSeconds();
      for (int call = 0; call < calls; ++call) contenders[i].multiply();
      rates[i].push_back(operations * calls / (ThreadSeconds() - start) / 1e9);
    }
  }
  for (size_t i = 0; i < contenders.size(); ++i) {
    std::sort(rates[i].begin(), rates[i].end());
    std::printf("%-4s %4d  %-36s %6.1f GFLOP/s  %5.1f%% of results have Smalti's bits\n",
                NameOf(type), size, contenders[i].name.c_str(), rates[i][kTurns / 2],
                100 * SameBits(contenders[i], operands, reference));
  }
}

}  // namespace
}  // namespace smalti::bench

int main() {
  using smalti::interp::ElementType;
  const char* threads = std::getenv("OMP_NUM_THREADS");
  if (threads == nullptr || std::string_view(threads) != "1") {
    std::fputs("Set OMP_NUM_THREADS=1: only this thread's time is counted.\n", stderr);
    return 2;
  }
  openblas_set_num_threads(1);
  const char* path = smalti::interp::matmul::BestKernels().name;
  for (const ElementType type : {ElementType::kF32, ElementType::kBf16, ElementType::kI8}) {
    double peak = 0;
    for (int turn = 0; turn < smalti::bench::kTurns; ++turn) {
      peak = std::max(peak, smalti::bench::MeasurePeak(path, type));
    }
    std::printf("%s peak: %.1f GFLOP/s\n", NameOf(type), peak / 1e9);
    for (const int size : {128, 256, 512, 1024}) smalti::bench::Compare(type, size);
  }
}
