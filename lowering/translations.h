// Import and export as registered MLIR translations, and legalisation as a pass, for smalti-opt.
#ifndef SMALTI_LOWERING_TRANSLATIONS_H_
#define SMALTI_LOWERING_TRANSLATIONS_H_

#include <memory>

#include "llvm/ADT/StringRef.h"
#include "lowering/export.h"
#include "mlir/Pass/Pass.h"

namespace smalti {

// From a listing, as listing.h describes it, to the dialect's bytecode.
inline constexpr llvm::StringLiteral kImportTranslation = "import-mosaic";
// From the dialect's text or bytecode to a listing, or to Mosaic's bytecode.
inline constexpr llvm::StringLiteral kExportTranslation = "export-mosaic";

struct TranslationOptions {
  int version = kNewestMosaicVersion;
  bool emitBytecode = false;
};

// The translations read `options` whenever they run, so it must outlive them.
void registerMosaicTranslations(const TranslationOptions& options);

// It must come first in a pipeline whose result is exported.
std::unique_ptr<mlir::Pass> createLegalizeForMosaicPass(int version);

}  // namespace smalti

#endif  // SMALTI_LOWERING_TRANSLATIONS_H_
