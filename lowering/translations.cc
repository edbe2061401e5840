#include "lowering/translations.h"

#include "dialect/passes.h"
#include "dialect/source.h"
#include "llvm/Support/SourceMgr.h"
#include "lowering/legalize.h"
#include "lowering/listing.h"
#include "mlir/Tools/mlir-translate/Translation.h"

using namespace mlir;

namespace smalti {
namespace {

struct LegalizeForMosaicPass : KernelPass<LegalizeForMosaicPass> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(LegalizeForMosaicPass)

  LegalizeForMosaicPass() = default;
  LegalizeForMosaicPass(const LegalizeForMosaicPass& other) : KernelPass(other) {}

  StringRef getArgument() const final { return "smalti-legalize"; }
  StringRef getDescription() const final {
    return "Rewrite or refuse what a version of Mosaic lacks, as the export does first";
  }

  LogicalResult runOnKernel(KernelOp kernel) {
    const ExportOptions options{.version = version};
    if (const std::optional<SourceError> error = mosaic::checkVersion(options))
      return emitSourceError(*error, &getContext());
    return mosaic::legalize(kernel, options);
  }

  Option<int> version{*this, "version", llvm::cl::init(kNewestMosaicVersion),
                      llvm::cl::desc("The version of Mosaic")};
};

LogicalResult writeOrEmitError(const std::variant<std::string, SourceError>& result,
                               raw_ostream& output, MLIRContext* context) {
  if (const auto* error = std::get_if<SourceError>(&result))
    return emitSourceError(*error, context);
  output << std::get<std::string>(result);
  return success();
}

std::variant<std::string, SourceError> exportBuffer(const llvm::MemoryBuffer& input,
                                                    const TranslationOptions& options) {
  auto exported = exportMosaic(input.getBuffer(), input.getBufferIdentifier(),
                               {.version = options.version, .optimize = false});
  if (auto* error = std::get_if<SourceError>(&exported)) return std::move(*error);
  auto& kernel = std::get<MosaicKernel>(exported);
  if (options.emitBytecode) return std::move(kernel.bytecode);
  return makeListing(kernel, OpPrintingFlags().shouldPrintDebugInfo());
}

const llvm::MemoryBuffer& mainBufferOf(const llvm::SourceMgr& sources) {
  return *sources.getMemoryBuffer(sources.getMainFileID());
}

}  // namespace

void registerMosaicTranslations(const TranslationOptions& options) {
  using Sources = std::shared_ptr<llvm::SourceMgr>;
  const TranslateRegistration importer(
      kImportTranslation, "Read Mosaic, as --export-mosaic writes it in text",
      [](const Sources& sources, raw_ostream& output, MLIRContext* context) {
        const StringRef listing = mainBufferOf(*sources).getBuffer();
        return writeOrEmitError(importListing(listing, ModuleFormat::kBytecode), output, context);
      });
  const TranslateRegistration exporter(
      kExportTranslation, "Write Mosaic, with its call in a comment",
      [&options](const Sources& sources, raw_ostream& output, MLIRContext* context) {
        return writeOrEmitError(exportBuffer(mainBufferOf(*sources), options), output, context);
      });
  PassRegistration<LegalizeForMosaicPass>();
}

std::unique_ptr<Pass> createLegalizeForMosaicPass(int version) {
  auto pass = std::make_unique<LegalizeForMosaicPass>();
  pass->version = version;
  return pass;
}

}  // namespace smalti
