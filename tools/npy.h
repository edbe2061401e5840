// NumPy's .npy files, to and from the arrays that the interpreter takes.
#ifndef SMALTI_TOOLS_NPY_H_
#define SMALTI_TOOLS_NPY_H_

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "interp/runtime/run.h"

namespace smalti::interp {

// Zeroed, and as large as the interpreter needs.
std::vector<std::byte> MakeArray(const ArraySpec& spec);

// Takes either axis order and either byte order. An integer may be signed or not. The types that
// NumPy lacks come as `ml_dtypes` saves them: raw elements of the right size.
absl::StatusOr<std::vector<std::byte>> ReadNpy(std::string_view file, const ArraySpec& wanted);

std::string WriteNpy(const ArraySpec& spec, const std::byte* array);

}  // namespace smalti::interp

#endif  // SMALTI_TOOLS_NPY_H_
