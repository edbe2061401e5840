// The dialect's registration and generated code. Verifiers are in the file of each op's family.
#include "dialect/ops.h"

#include "llvm/ADT/StringExtras.h"
#include "mlir/IR/DialectImplementation.h"

using namespace mlir;

namespace smalti {
namespace {

// Numbered values, such as %0, have no name.
StringRef nameOfValue(StringRef ssaName) {
  return llvm::all_of(ssaName, llvm::isDigit) ? "" : ssaName;
}

// A ref's name is a string, which defaults to the name of the result.
ParseResult parseName(OpAsmParser& parser, StringAttr& name) {
  std::string text;
  if (failed(parser.parseOptionalString(&text))) text = nameOfValue(parser.getResultName(0).first);
  name = parser.getBuilder().getStringAttr(text);
  return success();
}

void printName(OpAsmPrinter& printer, Operation* op, StringAttr name) {
  std::string result;
  llvm::raw_string_ostream stream(result);
  printer.printOperand(op->getResult(0), stream);
  if (nameOfValue(StringRef(result).drop_front()) == name.getValue()) return;
  printer << ' ';
  printer.printString(name.getValue());
}

}  // namespace

void nameResult(Value result, StringRef name, OpAsmSetValueNameFn setName) {
  std::string identifier;
  for (const char c : name) {
    const bool isLegal = llvm::isAlnum(c) || c == '_';
    if (isLegal || !identifier.ends_with('_')) identifier += isLegal ? c : '_';
  }
  if (identifier != name && identifier.ends_with('_')) identifier.pop_back();
  if (!identifier.empty()) setName(result, identifier);
}

void SmaltiDialect::initialize() {
  addOperations<
#define GET_OP_LIST
#include "dialect/ops.cc.inc"
      >();
  registerTypes();
}

}  // namespace smalti

// clang-format off
#include "dialect/dialect.cc.inc"
#include "dialect/enums.cc.inc"
#include "dialect/interfaces.cc.inc"
#define GET_OP_CLASSES
#include "dialect/ops.cc.inc"  // NOLINT(readability-duplicate-include)
// clang-format on
