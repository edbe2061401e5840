// Mosaic to the dialect. This header needs no MLIR.
#ifndef SMALTI_LOWERING_IMPORT_H_
#define SMALTI_LOWERING_IMPORT_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <variant>

#include "dialect/source_error.h"
#include "lowering/custom_call.h"

namespace smalti {

// Both have locations. Text is for people, and any later Smalti reads it. Bytecode is several times
// as quick to write and to read, and is only for the build that wrote it.
enum class ModuleFormat : uint8_t { kText, kBytecode };

// `mosaic` is a serialised module (`stable_mosaic.*` ops) as generic text with locations. Gives a
// verified module of the dialect. An error in an op has that op's Python frames; any other has the
// call site's. Any number of threads may import at once.
std::variant<std::string, SourceError> importMosaic(std::string_view mosaic, const CustomCall& call,
                                                    ModuleFormat format = ModuleFormat::kText);

}  // namespace smalti

#endif  // SMALTI_LOWERING_IMPORT_H_
