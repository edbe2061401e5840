// smalti-opt: checks, optimises and prints kernels, and converts them to and from Mosaic.
//
// Each part of the input goes through up to four stages, with bytecode between them: the import,
// parseKernel, MlirOptMain and the export. MlirOptMain is not given the text itself, because its
// parser has none of parseKernel's limits.
#include "dialect/context.h"
#include "dialect/passes.h"
#include "dialect/source.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/SourceMgr.h"
#include "lowering/translations.h"
#include "mlir/Bytecode/BytecodeWriter.h"
#include "mlir/IR/AsmState.h"
#include "mlir/Support/FileUtilities.h"
#include "mlir/Support/Timing.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "mlir/Tools/mlir-translate/Translation.h"
#include "tools/output.h"

using namespace mlir;
namespace cl = llvm::cl;

namespace smalti {
namespace {

enum ExitStatus : uint8_t { kPassed = 0, kFailed = 1, kWrongUsage = 2 };

// MLIR's flags that --help lists. The first stands for all passes. The others work too.
constexpr StringLiteral kListedFlags[] = {"smalti-optimize",
                                          "pass-pipeline",
                                          "list-passes",
                                          "emit-bytecode",
                                          "split-input-file",
                                          "verify-diagnostics",
                                          "mlir-print-debuginfo",
                                          "mlir-print-local-scope",
                                          "mlir-print-op-generic",
                                          "mlir-print-ir-after-all",
                                          "mlir-print-ir-before-all",
                                          "mlir-timing"};

// These take `=true` and `=false`, which MLIR's flags of the same names would read as a value.
constexpr StringLiteral kBooleanFlags[] = {"smalti-optimize", kImportTranslation,
                                           kExportTranslation, "split-input-file",
                                           "verify-diagnostics"};

cl::OptionCategory category("Options");

// The passes and translations must be registered before this is made.
struct Flags {
  cl::opt<std::string> input{cl::Positional, cl::desc("<input>"), cl::init("-"), cl::cat(category)};
  cl::opt<std::string> output{"o", cl::desc("Where to write"), cl::value_desc("file"),
                              cl::init("-"), cl::cat(category)};
  cl::list<const Translation*, bool, TranslationParser> translations{"", cl::desc("Translations"),
                                                                     cl::cat(category)};
  cl::opt<int> mosaicVersion{"mosaic-version",
                             cl::desc("The version of Mosaic that --export-mosaic writes"),
                             cl::init(kNewestMosaicVersion), cl::cat(category)};

  // Null unless its flag is given.
  const Translation* requested(StringRef name) {
    const Translation* translation = nullptr;
    translations.getParser().parse(translations, name, "", translation);
    return llvm::is_contained(translations, translation) ? translation : nullptr;
  }
};

// Emits a diagnostic of another context again, at its innermost frame.
void forward(Diagnostic& diagnostic, MLIRContext* context) {
  const auto point = [&](Location location) { return pointOf(framesOf(location), context); };
  InFlightDiagnostic copy =
      context->getDiagEngine().emit(point(diagnostic.getLocation()), diagnostic.getSeverity());
  copy << diagnostic.str();
  for (Diagnostic& note : diagnostic.getNotes())
    copy.attachNote(point(note.getLocation())) << note.str();
}

class Driver {
 public:
  Driver(Flags& flags, DialectRegistry& registry, const MlirOptMainConfig& config)
      : importer(flags.requested(kImportTranslation)),
        exporter(flags.requested(kExportTranslation)),
        mosaicVersion(flags.mosaicVersion),
        registry(registry),
        config(config) {}

  LogicalResult processPart(std::unique_ptr<llvm::MemoryBuffer> part, raw_ostream& output) {
    const llvm::MemoryBufferRef input = part->getMemBufferRef();
    llvm::SourceMgr sources;
    sources.AddNewSourceBuffer(std::move(part), llvm::SMLoc());
    // It only takes the diagnostics of every stage, so that one handler sees them all.
    MLIRContext context(MLIRContext::Threading::DISABLED);
    if (!config.shouldVerifyDiagnostics()) {
      const SourceMgrDiagnosticHandler handler(sources, &context);
      return runStages(input, output, &context);
    }
    SourceMgrDiagnosticVerifierHandler handler(sources, &context, config.verifyDiagnosticsLevel());
    std::ignore = runStages(input, output, &context);
    return handler.verify();
  }

  bool hasBadPipeline = false;

 private:
  LogicalResult runStages(llvm::MemoryBufferRef input, raw_ostream& output, MLIRContext* context) {
    const StringRef name = input.getBufferIdentifier();
    FailureOr<std::string> text = input.getBuffer().str();
    if (importer != nullptr) text = translate(*importer, *text, name, context);
    if (succeeded(text)) text = parseToBytecode(*text, name, context);
    if (succeeded(text)) text = runPasses(*text, name, context);
    if (succeeded(text) && exporter != nullptr) text = translate(*exporter, *text, name, context);
    if (succeeded(text)) output << *text;
    return text;
  }

  static FailureOr<std::string> translate(const Translation& translation, StringRef input,
                                          StringRef name, MLIRContext* context) {
    const auto sources = std::make_shared<llvm::SourceMgr>();
    sources->AddNewSourceBuffer(llvm::MemoryBuffer::getMemBufferCopy(input, name), llvm::SMLoc());
    std::string output;
    llvm::raw_string_ostream stream(output);
    if (failed(translation(sources, stream, context))) return failure();
    return output;
  }

  static FailureOr<std::string> parseToBytecode(StringRef input, StringRef name,
                                                MLIRContext* context) {
    auto parsed = parseKernel(input, name);
    if (const auto* error = std::get_if<SourceError>(&parsed))
      return emitSourceError(*error, context);
    std::string output;
    llvm::raw_string_ostream stream(output);
    if (failed(writeBytecodeToFile(*std::get<ParsedKernel>(parsed).module, stream)))
      return failure();
    return output;
  }

  LogicalResult buildPipeline(PassManager& pipeline, MLIRContext* context) {
    pipeline.getContext()->printOpOnDiagnostic(false);
    pipeline.getContext()->getDiagEngine().registerHandler(
        [context](Diagnostic& diagnostic) { forward(diagnostic, context); });
    // --pass-pipeline replaces whatever its pass manager holds.
    PassManager requested(pipeline.getContext(), pipeline.getOpAnchorName(), pipeline.getNesting());
    hasBadPipeline = failed(config.setupPassPipeline(requested));
    if (hasBadPipeline) return failure();
    if (exporter != nullptr) {
      pipeline.addPass(createLegalizeForMosaicPass(mosaicVersion));
      keepVectorsInLoops(requested);
    }
    std::string passes;
    llvm::raw_string_ostream stream(passes);
    llvm::interleaveComma(requested.getPasses(), stream,
                          [&](Pass& pass) { pass.printAsTextualPipeline(stream); });
    return parsePassPipeline(passes, pipeline);
  }

  FailureOr<std::string> runPasses(StringRef input, StringRef name, MLIRContext* context) {
    MlirOptMainConfig stage = config;
    stage.splitInputFile("")
        .verifyDiagnostics(SourceMgrDiagnosticVerifierHandler::Level::None)
        .emitBytecode(config.shouldEmitBytecode() || exporter != nullptr)
        .setPassPipelineSetupFn(
            [&](PassManager& pipeline) { return buildPipeline(pipeline, context); });
    std::string output;
    llvm::raw_string_ostream stream(output);
    if (failed(MlirOptMain(stream, llvm::MemoryBuffer::getMemBufferCopy(input, name), registry,
                           stage))) {
      return failure();
    }
    // MlirOptMain adds an empty line, which smalti-opt's output has never had.
    if (!stage.shouldEmitBytecode() && output.ends_with("\n\n")) output.pop_back();
    return output;
  }

  const Translation* importer;
  const Translation* exporter;
  int mosaicVersion;
  DialectRegistry& registry;
  const MlirOptMainConfig& config;
};

ExitStatus refuse(const Twine& why) {
  llvm::errs() << "smalti-opt: " << why << '\n';
  return kWrongUsage;
}

ExitStatus run(Flags& flags, DialectRegistry& registry, const MlirOptMainConfig& config) {
  if (config.shouldListPasses() || config.shouldShowDialects())
    return succeeded(MlirOptMain(llvm::outs(), nullptr, registry, config)) ? kPassed : kFailed;
  if (flags.mosaicVersion.getNumOccurrences() != 0 && !flags.requested(kExportTranslation))
    return refuse("--mosaic-version needs --export-mosaic");
  std::string problem;
  std::unique_ptr<llvm::MemoryBuffer> input = openInputFile(flags.input, &problem);
  if (!input) return refuse(problem);
  // The output may be the input, so it is written only at the end.
  std::string output;
  llvm::raw_string_ostream stream(output);
  Driver driver(flags, registry, config);
  const auto processPart = [&](std::unique_ptr<llvm::MemoryBuffer> part, raw_ostream& out) {
    return driver.processPart(std::move(part), out);
  };
  const bool passed =
      succeeded(splitAndProcessBuffer(std::move(input), processPart, stream,
                                      config.inputSplitMarker(), config.outputSplitMarker()));
  if (driver.hasBadPipeline) return kWrongUsage;
  if (!passed && flags.output != "-") return kFailed;
  if (llvm::Error error = writeOutput(flags.output, output))
    return refuse("cannot write " + llvm::toString(std::move(error)));
  return passed ? kPassed : kFailed;
}

// Turns --flag=true into --flag, and drops --flag=false.
std::vector<std::string> withPlainBooleans(ArrayRef<char*> given) {
  std::vector<std::string> arguments;
  for (const StringRef argument : given) {
    const auto [flag, value] = argument.split('=');
    const bool isBoolean =
        flag.starts_with("-") && llvm::is_contained(kBooleanFlags, flag.ltrim('-'));
    if (isBoolean && (value == "0" || value.equals_insensitive("false"))) continue;
    const bool isTrue = isBoolean && (value == "1" || value.equals_insensitive("true"));
    arguments.emplace_back(isTrue ? flag : argument);
  }
  return arguments;
}

// MLIR keeps pointers into `arguments`, for the options of passes.
bool parseFlags(const std::vector<std::string>& arguments) {
  for (const StringRef name : kListedFlags) {
    if (cl::Option* option = cl::getRegisteredOptions().lookup(name)) option->addCategory(category);
  }
  cl::HideUnrelatedOptions(category);
  cl::SetVersionPrinter([](raw_ostream& out) { out << "smalti-opt " SMALTI_VERSION "\n"; });
  const auto pointers =
      llvm::map_to_vector(arguments, [](const auto& text) { return text.c_str(); });
  return cl::ParseCommandLineOptions(static_cast<int>(pointers.size()), pointers.data(),
                                     "Checks, optimises and converts Smalti kernels.\n",
                                     &llvm::errs());
}

}  // namespace
}  // namespace smalti

int main(int argc, char** argv) {
  using namespace smalti;
  const llvm::InitLLVM llvm(argc, argv);
  DialectRegistry registry;
  registerDialects(registry);
  registerPasses();
  TranslationOptions translationOptions;
  registerMosaicTranslations(translationOptions);

  Flags flags;
  MlirOptMainConfig::registerCLOptions(registry);
  registerAsmPrinterCLOptions();
  registerPassManagerCLOptions();
  registerDefaultTimingManagerCLOptions();
  const std::vector<std::string> arguments = withPlainBooleans(ArrayRef(argv, argc));
  if (!parseFlags(arguments)) return kWrongUsage;

  const MlirOptMainConfig config = MlirOptMainConfig::createFromCLOptions();
  translationOptions = {.version = flags.mosaicVersion,
                        .emitBytecode = config.shouldEmitBytecode()};
  return run(flags, registry, config);
}
