#include "lowering/listing.h"

#include "dialect/context.h"
#include "dialect/nesting.h"
#include "dialect/source.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/JSON.h"
#include "lowering/import.h"
#include "lowering/mosaic.h"

namespace json = llvm::json;
using llvm::StringRef;

namespace smalti {

// These are outside the anonymous namespace because LLVM's JSON finds them by their arguments.

static bool fromJSON(const json::Value& value, CallArray& array, json::Path path) {
  std::string text;
  if (!fromJSON(value, text, path)) return false;
  auto [type, space] = StringRef(text).split(' ');
  for (int64_t size = 0; !type.consumeInteger(10, size) && type.consume_front("x");) {
    array.shape.push_back(size);
  }
  array.elementType = type;
  array.memorySpace = space;
  return true;
}

static json::Value toJSON(const CallArray& array) {
  std::string text;
  for (const int64_t size : array.shape) text += std::to_string(size) + "x";
  return text + array.elementType + (array.memorySpace.empty() ? "" : " " + array.memorySpace);
}

static bool fromJSON(const json::Value& value, SourceFrame& frame, json::Path path) {
  json::ObjectMapper object(value, path);
  return object && object.map("file", frame.file) && object.map("line", frame.line) &&
         object.mapOptional("column", frame.column) &&
         object.mapOptional("end_line", frame.endLine) &&
         object.mapOptional("end_column", frame.endColumn);
}

static json::Value toJSON(const SourceFrame& frame) {
  return json::Object{{"file", frame.file},
                      {"line", frame.line},
                      {"column", frame.column},
                      {"end_line", frame.endLine},
                      {"end_column", frame.endColumn}};
}

static constexpr std::array<StringRef, 3> kSideEffects = {"pure", "dataflow", "always"};

static bool fromJSON(const json::Value& value, CustomCall& call, json::Path path) {
  json::ObjectMapper object(value, path);
  std::string sideEffects = "pure";
  std::vector<std::vector<int64_t>> aliases;
  if (!object || !object.mapOptional("name", call.kernelName) ||
      !object.mapOptional("side_effects", sideEffects) ||
      !object.mapOptional("metadata", call.metadata) ||
      !object.mapOptional("operands", call.operands) ||
      !object.mapOptional("results", call.results) || !object.mapOptional("aliases", aliases) ||
      !object.mapOptional("site", call.callSite)) {
    return false;
  }
  if (const json::Value* config = value.getAsObject()->get("config")) {
    call.backendConfig = llvm::formatv("{0}", *config);
  }
  for (const std::vector<int64_t>& pair : aliases) {
    if (pair.size() != 2) return false;
    call.aliases.emplace_back(pair[0], pair[1]);
  }
  const auto* found = llvm::find(kSideEffects, sideEffects);
  call.sideEffects = static_cast<SideEffects>(found - kSideEffects.begin());
  return found != kSideEffects.end();
}

static json::Value toJSON(const CustomCall& call) {
  json::Value config = llvm::cantFail(json::parse(call.backendConfig));
  config.getAsObject()->getObject("custom_call_config")->erase("body");
  json::Array aliases;
  for (const auto& [operand, result] : call.aliases)
    aliases.emplace_back(json::Array{operand, result});
  return json::Object{{"name", call.kernelName},
                      {"config", std::move(config)},
                      {"side_effects", kSideEffects[static_cast<size_t>(call.sideEffects)]},
                      {"metadata", call.metadata},
                      {"operands", call.operands},
                      {"results", call.results},
                      {"aliases", std::move(aliases)},
                      {"site", call.callSite}};
}

std::variant<std::string, SourceError> importListing(std::string_view listing,
                                                     ModuleFormat format) {
  std::string description;
  for (StringRef line : llvm::split(listing, '\n')) {
    if (line.consume_front("// call:")) description += line;
  }
  if (findExcessiveNesting(description)) return SourceError{.message = "the call nests too deeply"};
  llvm::Expected<CustomCall> call =
      json::parse<CustomCall>(description.empty() ? "{}" : description);
  if (!call) return SourceError{.message = "in `// call:`, " + llvm::toString(call.takeError())};
  return importMosaic(listing, *call, format);
}

std::variant<std::string, SourceError> makeListing(const MosaicKernel& kernel, bool withLocations) {
  const std::unique_ptr<mlir::MLIRContext> context = makeContext();
  mosaic::prepareContext(context.get());
  FirstError error(context.get());
  mlir::OwningOpRef<mlir::ModuleOp> module = parseUnverified(kernel.bytecode, "", context.get());
  if (!module) return error.take();
  std::string listing;
  llvm::raw_string_ostream stream(listing);
  stream << "// call: " << toJSON(kernel.call) << "\n";
  module->print(stream,
                mlir::OpPrintingFlags().printGenericOpForm().useLocalScope(false).enableDebugInfo(
                    withLocations));
  return listing;
}

}  // namespace smalti
