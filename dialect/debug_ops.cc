#include "dialect/ops.h"

using namespace mlir;

namespace smalti {
namespace {

std::optional<PrintFormat> parseFormat(StringRef text) {
  PrintFormat format;
  format.texts.emplace_back();
  while (!text.empty()) {
    if (const bool isUnsigned = text.consume_front("{u}"); isUnsigned || text.consume_front("{}")) {
      format.isUnsigned.push_back(isUnsigned);
      format.texts.emplace_back();
      continue;
    }
    const char next = text.front();
    const bool isBrace = next == '{' || next == '}';
    if (isBrace && !text.drop_front().starts_with(next)) return std::nullopt;
    format.texts.back() += next;
    text = text.drop_front(isBrace ? 2 : 1);
  }
  return format;
}

}  // namespace

PrintFormat PrintOp::getParsedFormat() { return *parseFormat(getFormat()); }

LogicalResult PrintOp::verify() {
  const std::optional<PrintFormat> format = parseFormat(getFormat());
  if (!format) return emitOpError() << "has a brace that is not in {}, {u}, {{ or }} (C1)";
  const size_t placeholders = format->isUnsigned.size();
  if (llvm::any_of(getValues().getTypes(), llvm::IsaPred<VectorType>) &&
      (placeholders > 0 || getValues().size() > 1 ||
       coreTypeOf(*this) != CoreType::VectorSubcore)) {
    return emitOpError() << "can print a vector only alone, with no placeholder, on a vector "
                            "subcore (C3)";
  }
  if (placeholders == 0 || placeholders == getValues().size()) return success();
  return emitOpError() << "has " << placeholders << " placeholders for " << getValues().size()
                       << " values (C2)";
}

LogicalResult PrintRefOp::verify() {
  if (getRef().getType().hasStaticShape()) return success();
  return emitOpError() << "needs a static shape, not " << getRef().getType() << " (C1)";
}

}  // namespace smalti
