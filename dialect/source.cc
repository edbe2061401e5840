#include "dialect/source.h"

#include "dialect/context.h"
#include "dialect/nesting.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/SourceMgr.h"
#include "mlir/Bytecode/BytecodeReader.h"
#include "mlir/IR/Verifier.h"
#include "mlir/Parser/Parser.h"

using namespace mlir;

namespace smalti {
namespace {

constexpr size_t kMaxFrames = 64;

std::string withPlainLineEnds(StringRef text) {
  text.consume_front("\xEF\xBB\xBF");
  std::string plain;
  plain.reserve(text.size());
  for (size_t end = text.find("\r\n"); end != StringRef::npos; end = text.find("\r\n")) {
    plain += text.take_front(end);
    text = text.drop_front(end + 1);
  }
  return plain += text;
}

Location locationAt(StringRef text, size_t offset, StringRef name, MLIRContext* context) {
  const StringRef before = text.take_front(offset);
  return FileLineColLoc::get(context, name, before.count('\n') + 1, offset - before.rfind('\n'));
}

// A later format may not even parse, so its version is read from the text.
LogicalResult checkVersionOfText(StringRef text, StringRef name, MLIRContext* context) {
  StringRef rest = text;
  while (!rest.empty() && !rest.starts_with("module")) {
    if (rest.starts_with("smalti.")) return success();
    rest = rest.split('\n').second.ltrim();
  }
  StringRef value = rest.split('\n').first.split(kVersionAttrName).second.ltrim();
  int64_t version = 0;
  if (!value.consume_front("=") || (value = value.ltrim()).consumeInteger(10, version) ||
      version <= kFormatVersion) {
    return success();
  }
  return emitError(locationAt(text, text.size() - rest.size(), name, context))
         << "this kernel is in format version " << version
         << ", and this Smalti reads versions up to " << kFormatVersion;
}

LogicalResult checkText(StringRef text, StringRef name, MLIRContext* context) {
  if (const std::optional<size_t> offset = findExcessiveNesting(text)) {
    return emitError(locationAt(text, *offset, name, context)) << "the text nests too deeply here";
  }
  return checkVersionOfText(text, name, context);
}

LogicalResult checkRegionDepth(Operation* op, int depth) {
  if (depth > kMaxNesting) {
    return op->emitError() << "regions nest more than " << kMaxNesting << " deep";
  }
  for (Region& region : op->getRegions()) {
    for (Operation& inner : region.getOps()) {
      if (failed(checkRegionDepth(&inner, depth + 1))) return failure();
    }
  }
  return success();
}

}  // namespace

OwningOpRef<ModuleOp> parseUnverified(std::string_view source, std::string_view name,
                                      MLIRContext* context) {
  std::string text;
  if (!isBytecode(llvm::MemoryBufferRef(source, name))) {
    source = text = withPlainLineEnds(source);
    if (failed(checkText(text, name, context))) return nullptr;
  }
  llvm::SourceMgr sources;
  sources.AddNewSourceBuffer(llvm::MemoryBuffer::getMemBufferCopy(source, name), SMLoc());
  auto module =
      parseSourceFile<ModuleOp>(sources, ParserConfig(context, /*verifyAfterParse=*/false));
  if (!module || failed(checkRegionDepth(*module, 0))) return nullptr;
  return module;
}

KernelOp verifiedKernel(ModuleOp module) {
  if (failed(module->getName().verifyInvariants(module))) return nullptr;
  for (const NamedAttribute attribute : module->getDiscardableAttrs()) {
    auto* dialect = module.getContext()->getOrLoadDialect<SmaltiDialect>();
    if (failed(dialect->verifyOperationAttribute(module, attribute))) return nullptr;
  }
  KernelOp kernel;
  for (Operation& op : module.getOps()) {
    if (kernel || !isa<KernelOp>(op)) {
      op.emitOpError() << "cannot be here: a module holds one smalti.kernel and nothing else";
      return nullptr;
    }
    kernel = cast<KernelOp>(op);
  }
  if (!kernel) module.emitError() << "there is no smalti.kernel here";
  return kernel && succeeded(verify(module)) ? kernel : nullptr;
}

std::variant<ParsedKernel, SourceError> parseKernel(std::string_view source,
                                                    std::string_view name) {
  const std::shared_ptr<MLIRContext> context = makeContext();
  FirstError error(context.get());
  OwningOpRef<ModuleOp> module = parseUnverified(source, name, context.get());
  const KernelOp kernel = module ? verifiedKernel(*module) : nullptr;
  if (!kernel) return error.take();
  return ParsedKernel{context, std::move(module), kernel};
}

std::vector<SourceFrame> framesOf(Location location) {
  std::vector<SourceFrame> frames;
  SmallVector<Location> pending = {location};
  while (!pending.empty() && frames.size() < kMaxFrames) {
    const Location next = pending.pop_back_val();
    if (auto range = dyn_cast<FileLineColRange>(next)) {
      // MLIR gives a point as a range that ends where it starts.
      const bool isPoint = range.getStartLine() == range.getEndLine() &&
                           range.getStartColumn() == range.getEndColumn();
      frames.push_back({.file = range.getFilename().str(),
                        .line = static_cast<int>(range.getStartLine()),
                        .column = static_cast<int>(range.getStartColumn()),
                        .endLine = isPoint ? 0 : static_cast<int>(range.getEndLine()),
                        .endColumn = isPoint ? 0 : static_cast<int>(range.getEndColumn())});
    } else if (auto call = dyn_cast<CallSiteLoc>(next)) {
      pending.append({call.getCaller(), call.getCallee()});
    } else if (auto named = dyn_cast<NameLoc>(next)) {
      pending.push_back(named.getChildLoc());
    } else if (auto fused = dyn_cast<FusedLoc>(next)) {
      llvm::append_range(pending, fused.getLocations().take_front());
    }
  }
  return frames;
}

Location locationOf(ArrayRef<SourceFrame> frames, MLIRContext* context) {
  LocationAttr chain;
  for (const SourceFrame& frame : llvm::reverse(frames.take_front(kMaxFrames))) {
    const auto file = StringAttr::get(context, frame.file);
    const unsigned line = std::max(frame.line, 0);
    const unsigned column = std::max(frame.column, 0);
    LocationAttr here = FileLineColLoc::get(file, line, column);
    if (frame.endColumn > 0 && frame.endLine > frame.line) {
      here = FileLineColRange::get(file, line, column, frame.endLine, frame.endColumn);
    } else if (frame.endColumn > std::max(frame.column, 0)) {
      here = FileLineColRange::get(file, line, column, frame.endColumn);
    }
    chain = chain ? CallSiteLoc::get(here, chain) : here;
  }
  return chain ? chain : UnknownLoc::get(context);
}

Location pointOf(ArrayRef<SourceFrame> frames, MLIRContext* context) {
  if (frames.empty()) return UnknownLoc::get(context);
  return FileLineColLoc::get(context, frames[0].file, frames[0].line, frames[0].column);
}

LogicalResult emitSourceError(const SourceError& error, MLIRContext* context) {
  return emitError(pointOf(error.frames, context)) << error.message;
}

FirstError::FirstError(MLIRContext* context)
    : handler(context, [this](Diagnostic& diagnostic) {
        if (!error && diagnostic.getSeverity() == DiagnosticSeverity::Error) {
          error = {.message = diagnostic.str(), .frames = framesOf(diagnostic.getLocation())};
        }
      }) {}

SourceError FirstError::take() {
  return std::exchange(error, {}).value_or(SourceError{.message = "the module is malformed"});
}

}  // namespace smalti
