// How often each block of each kernel has run in this process. Any thread may call these.
#ifndef SMALTI_PYTHON_NATIVE_PROCESS_COVERAGE_STORE_H_
#define SMALTI_PYTHON_NATIVE_PROCESS_COVERAGE_STORE_H_

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace smalti::python {

void CountBlocks(std::string_view digest, std::span<const int64_t> counts);
// Those since it was last called, by the kernels' digests.
std::map<std::string, std::vector<int64_t>> TakeBlockCounts();

}  // namespace smalti::python

#endif  // SMALTI_PYTHON_NATIVE_PROCESS_COVERAGE_STORE_H_
