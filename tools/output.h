// Writes a tool's output file.
#ifndef SMALTI_TOOLS_OUTPUT_H_
#define SMALTI_TOOLS_OUTPUT_H_

#include "llvm/ADT/StringRef.h"
#include "llvm/Support/Error.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/raw_ostream.h"

namespace smalti {

// "-" is standard output. A plain file is replaced whole or not at all. A link, a pipe or a device
// must stay what it is, so it is written through.
inline llvm::Error writeOutput(llvm::StringRef path, llvm::StringRef contents) {
  namespace fs = llvm::sys::fs;
  fs::file_status status;
  if (path == "-" || fs::status(path, status, /*Follow=*/false) || fs::is_regular_file(status)) {
    return llvm::writeToOutput(path, [&](llvm::raw_ostream& stream) {
      stream << contents;
      return llvm::Error::success();
    });
  }
  std::error_code error;
  llvm::raw_fd_ostream stream(path, error);
  if (!error) {
    stream << contents;
    stream.close();
    error = stream.error();
    stream.clear_error();
  }
  return error ? llvm::createFileError(path, error) : llvm::Error::success();
}

}  // namespace smalti

#endif  // SMALTI_TOOLS_OUTPUT_H_
