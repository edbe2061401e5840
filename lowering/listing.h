// A Mosaic module and its call in one text, for tests and debugging. This header needs no MLIR.
//
// The call is JSON, in comments that start with `// call:`. Every key may be left out:
//
//   // call: {"name": "scale", "config": {}, "side_effects": "pure", "metadata": "",
//   // call:  "operands": ["i32", "8x128xf32 vmem"], "results": ["8x128xf32"], "aliases": [[1, 0]],
//   // call:  "site": [{"file": "scale.py", "line": 9, "column": 3}]}
#ifndef SMALTI_LOWERING_LISTING_H_
#define SMALTI_LOWERING_LISTING_H_

#include <string>
#include <string_view>
#include <variant>

#include "lowering/export.h"
#include "lowering/import.h"

namespace smalti {

// As importMosaic.
std::variant<std::string, SourceError> importListing(std::string_view listing, ModuleFormat format);

// Reads the bytecode back, so the listing shows what the TPU compiler would be given.
std::variant<std::string, SourceError> makeListing(const MosaicKernel& kernel, bool withLocations);

}  // namespace smalti

#endif  // SMALTI_LOWERING_LISTING_H_
