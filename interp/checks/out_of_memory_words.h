// What the TPU compiler says when a kernel does not fit, for programs that look for its words.
#ifndef SMALTI_INTERP_CHECKS_OUT_OF_MEMORY_WORDS_H_
#define SMALTI_INTERP_CHECKS_OUT_OF_MEMORY_WORDS_H_

#include <cstdint>
#include <string>
#include <vector>

#include "interp/machine/buffer_usage.h"
#include "interp/machine/program.h"

namespace smalti::interp {

std::string OutOfMemoryWords(Space space, int64_t needed, int64_t limit, int64_t capacity);

// A line for each window among `uses`, with a line break before it.
std::string WindowAllocationWords(const Program& program, const std::vector<BufferUse>& uses);

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_CHECKS_OUT_OF_MEMORY_WORDS_H_
