// MLIR's parser and printer recurse without a limit, so text is measured before they see it.
#ifndef SMALTI_DIALECT_NESTING_H_
#define SMALTI_DIALECT_NESTING_H_

#include <cstddef>
#include <optional>
#include <string_view>

namespace smalti {

// The offset at which brackets, affine expressions or aliases nest more deeply than in any real
// kernel, if they do.
std::optional<size_t> findExcessiveNesting(std::string_view text);

}  // namespace smalti

#endif  // SMALTI_DIALECT_NESTING_H_
