// The dialect to Mosaic. This header needs no MLIR.
#ifndef SMALTI_LOWERING_EXPORT_H_
#define SMALTI_LOWERING_EXPORT_H_

#include <string>
#include <string_view>
#include <variant>

#include "dialect/source_error.h"
#include "lowering/custom_call.h"

namespace smalti {

inline constexpr int kOldestExportVersion = 11;
inline constexpr int kNewestMosaicVersion = 23;

struct ExportOptions {
  int version = kNewestMosaicVersion;
  // Runs the dialect's passes first.
  bool optimize = true;
  // The newest version that the compiler which gets the module knows.
  int readerVersion = kNewestMosaicVersion;
};

struct MosaicKernel {
  // The serialised module, as version-0 bytecode. Its columns count from 0, as JAX's do.
  std::string bytecode{};
  // Its backend config is complete: `body` is the bytecode, in base64.
  CustomCall call{};
};

// `source` is a module with one kernel, as text or bytecode; `name` stands for it in errors.
std::variant<MosaicKernel, SourceError> exportMosaic(std::string_view source, std::string_view name,
                                                     const ExportOptions& options = {});

// The call that `exportMosaic` would give, with no `body` in its backend config.
std::variant<CustomCall, SourceError> describeKernel(std::string_view source,
                                                     std::string_view name);

}  // namespace smalti

#endif  // SMALTI_LOWERING_EXPORT_H_
