// Places in a kernel's source, and errors at them. This header needs no MLIR.
#ifndef SMALTI_DIALECT_SOURCE_ERROR_H_
#define SMALTI_DIALECT_SOURCE_ERROR_H_

#include <string>
#include <vector>

namespace smalti {

// Lines and columns count from 1, and 0 is unknown. `endColumn` is one past the end.
struct SourceFrame {
  std::string file{};
  int line = 0;
  int column = 0;
  int endLine = 0;
  int endColumn = 0;
};

struct SourceError {
  std::string message{};
  std::vector<SourceFrame> frames{};  // The innermost first; may be empty.
};

}  // namespace smalti

#endif  // SMALTI_DIALECT_SOURCE_ERROR_H_
