// Every set of matmul kernels that this CPU can run.
#ifndef SMALTI_TESTS_INTERP_MATMUL_PATHS_H_
#define SMALTI_TESTS_INTERP_MATMUL_PATHS_H_

#include <cstdint>
#include <string_view>
#include <vector>

#include "hwy/targets.h"
#include "interp/matmul/kernels.h"

namespace smalti::interp::matmul {

// Only in the tests.
const Kernels& ModelVnniKernels();
const Kernels& ModelAmxKernels();

inline const std::vector<const Kernels*>& AllPaths() {
  static const auto kPaths = [] {
    std::vector<const Kernels*> paths;
    if (std::string_view(BestKernels().name) != HighwayKernels().name)
      paths.push_back(&BestKernels());
    for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
      hwy::SetSupportedTargetsForTest(target);
      paths.push_back(&HighwayKernels());
    }
    hwy::SetSupportedTargetsForTest(0);
    return paths;
  }();
  return kPaths;
}

}  // namespace smalti::interp::matmul

#endif  // SMALTI_TESTS_INTERP_MATMUL_PATHS_H_
