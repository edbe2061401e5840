// smalti-opt: checks, optimises and prints kernels, and converts them to and from Mosaic.
#include "dialect/context.h"
#include "dialect/optimize.h"
#include "dialect/source.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/SourceMgr.h"
#include "lowering/listing.h"
#include "mlir/Bytecode/BytecodeWriter.h"
#include "mlir/Support/FileUtilities.h"
#include "mlir/Support/ToolUtilities.h"
#include "tools/output.h"

using namespace mlir;
namespace cl = llvm::cl;

namespace smalti {
namespace {

cl::OptionCategory category("Options");
cl::opt<std::string> inputPath(cl::Positional, cl::desc("<input>"), cl::init("-"),
                               cl::cat(category));
cl::opt<std::string> outputPath("o", cl::desc("Where to write"), cl::value_desc("file"),
                                cl::init("-"), cl::cat(category));
cl::opt<bool> shouldOptimize(
    "smalti-optimize", cl::cat(category),
    cl::desc("Fold, merge common subexpressions, hoist invariants and erase dead code"));
cl::opt<bool> shouldImport("import-mosaic", cl::cat(category),
                           cl::desc("Read Mosaic, as --export-mosaic writes it in text"));
cl::opt<bool> shouldExport("export-mosaic", cl::cat(category),
                           cl::desc("Write Mosaic, with its call in a comment"));
cl::opt<int> mosaicVersion("mosaic-version",
                           cl::desc("The version of Mosaic that --export-mosaic writes"),
                           cl::init(kNewestMosaicVersion), cl::cat(category));
cl::opt<bool> emitBytecode("emit-bytecode", cl::desc("Write bytecode, not text"),
                           cl::cat(category));
cl::opt<bool> printLocations("mlir-print-debuginfo", cl::desc("Write locations"),
                             cl::cat(category));
cl::opt<bool> printInline("mlir-print-local-scope",
                          cl::desc("Write the dialect's locations in place, with no aliases"),
                          cl::cat(category));
cl::opt<bool> printGeneric("mlir-print-op-generic", cl::desc("Write ops in the generic form"),
                           cl::cat(category));
cl::opt<bool> splitInput("split-input-file",
                         cl::desc("Treat each part between `// -----` lines alone"),
                         cl::cat(category));
cl::opt<bool> verifyDiagnostics("verify-diagnostics",
                                cl::desc("Check errors against `expected-error` comments"),
                                cl::cat(category));

// Emits the error, if that is what `result` holds.
template <typename T>
FailureOr<T> unwrap(std::variant<T, SourceError> result, MLIRContext* context) {
  const auto* error = std::get_if<SourceError>(&result);
  if (error == nullptr) return std::get<T>(std::move(result));
  const ArrayRef<SourceFrame> frames = error->frames;
  if (frames.empty()) return emitError(UnknownLoc::get(context)) << error->message;
  // The diagnostic handler shows points, and not ranges.
  return emitError(FileLineColLoc::get(context, frames[0].file, frames[0].line, frames[0].column))
         << error->message;
}

LogicalResult writeMosaic(StringRef source, StringRef name, MLIRContext* context,
                          raw_ostream& output) {
  const ExportOptions options{.version = mosaicVersion, .optimize = shouldOptimize};
  const FailureOr<MosaicKernel> kernel = unwrap(exportMosaic(source, name, options), context);
  if (failed(kernel)) return failure();
  const FailureOr<std::string> text = emitBytecode
                                          ? FailureOr(kernel->bytecode)
                                          : unwrap(makeListing(*kernel, printLocations), context);
  if (succeeded(text)) output << *text;
  return text;
}

LogicalResult writeDialect(StringRef source, StringRef name, MLIRContext* context,
                           raw_ostream& output) {
  FailureOr<ParsedKernel> parsed = unwrap(parseKernel(source, name), context);
  if (failed(parsed)) return failure();
  if (shouldOptimize) {
    optimize(parsed->kernel);
    if (!verifiedKernel(*parsed->module)) return failure();
  }
  if (emitBytecode) return writeBytecodeToFile(*parsed->module, output);
  OpPrintingFlags flags;
  flags.enableDebugInfo(printLocations).printGenericOpForm(printGeneric).useLocalScope(printInline);
  parsed->module->print(output, flags.assumeVerified());
  if (printInline) output << '\n';
  return success();
}

LogicalResult convert(StringRef input, StringRef name, MLIRContext* context, raw_ostream& output) {
  const ModuleFormat format = emitBytecode ? ModuleFormat::kBytecode : ModuleFormat::kText;
  const FailureOr<std::string> source =
      shouldImport ? unwrap(importListing(input, format), context) : FailureOr(input.str());
  if (failed(source)) return failure();
  return (shouldExport ? writeMosaic : writeDialect)(*source, name, context, output);
}

LogicalResult processPart(std::unique_ptr<llvm::MemoryBuffer> part, raw_ostream& output) {
  const StringRef input = part->getBuffer();
  const StringRef name = part->getBufferIdentifier();
  llvm::SourceMgr sources;
  sources.AddNewSourceBuffer(std::move(part), llvm::SMLoc());
  MLIRContext context(MLIRContext::Threading::DISABLED);
  if (!verifyDiagnostics) {
    const SourceMgrDiagnosticHandler handler(sources, &context);
    return convert(input, name, &context, output);
  }
  SourceMgrDiagnosticVerifierHandler handler(sources, &context);
  std::ignore = convert(input, name, &context, output);
  return handler.verify();
}

int refuse(const Twine& why) {
  llvm::errs() << "smalti-opt: " << why << '\n';
  return 2;
}

int run() {
  if (mosaicVersion.getNumOccurrences() != 0 && !shouldExport)
    return refuse("--mosaic-version needs --export-mosaic");
  std::string problem;
  std::unique_ptr<llvm::MemoryBuffer> input = openInputFile(inputPath, &problem);
  if (!input) return refuse(problem);
  // The output may be the input, so it is touched only at the end.
  std::string output;
  llvm::raw_string_ostream stream(output);
  const StringRef marker = splitInput ? kDefaultSplitMarker : "";
  const bool isSound =
      succeeded(splitAndProcessBuffer(std::move(input), processPart, stream, marker, marker));
  if (!isSound && outputPath != "-") return 1;
  if (llvm::Error error = writeOutput(outputPath, output))
    return refuse("cannot write " + llvm::toString(std::move(error)));
  return isSound ? 0 : 1;
}

}  // namespace
}  // namespace smalti

int main(int argc, char** argv) {
  const llvm::InitLLVM llvm(argc, argv);
  cl::HideUnrelatedOptions(smalti::category);
  cl::SetVersionPrinter([](llvm::raw_ostream& out) { out << "smalti-opt " SMALTI_VERSION "\n"; });
  const char* overview = "Checks, optimises and converts Smalti kernels.\n";
  return cl::ParseCommandLineOptions(argc, argv, overview, &llvm::errs()) ? smalti::run() : 2;
}
