#include "dialect/rules/names.h"

#include <vector>

#include "dialect/effects.h"
#include "dialect/source.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/LineIterator.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Regex.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;

namespace smalti::rules {
namespace {

struct Excerpt {
  std::string before;  // On the same line.
  std::string text;

  bool operator==(const Excerpt&) const = default;
};

// Empty unless the op's innermost frame is a part of one line.
Excerpt excerptOf(Operation* op) {
  const std::vector<SourceFrame> frames = framesOf(op->getLoc());
  if (frames.empty() || !llvm::sys::fs::is_regular_file(frames[0].file)) return {};
  const SourceFrame& frame = frames[0];
  const auto file = llvm::MemoryBuffer::getFile(frame.file);
  if (!file || frame.endLine != frame.line || frame.column < 1) return {};
  llvm::line_iterator line(**file, /*SkipBlanks=*/false);
  while (!line.is_at_end() && line.line_number() < frame.line) ++line;
  if (line.is_at_end()) return {};
  return {.before = line->take_front(frame.column - 1).str(),
          .text = line->slice(frame.column - 1, frame.endColumn - 1).str()};
}

// The first group of the pattern's only match, or else nothing.
std::string onlyMatch(StringRef pattern, StringRef text) {
  const llvm::Regex regex(pattern);
  SmallVector<StringRef> groups;
  if (!regex.match(text, &groups)) return "";
  return regex.match(text.drop_front(groups[0].end() - text.begin())) ? "" : groups[1].str();
}

}  // namespace

std::string spellElement(Type type) {
  auto ref = dyn_cast<RefType>(type);
  std::string text;
  llvm::raw_string_ostream(text) << (ref ? ref.getElementType() : getElementTypeOrSelf(type));
  return text;
}

std::string spell(Type type) {
  if (!isa<RefType, ShapedType>(type)) return spellElement(type);
  auto ref = dyn_cast<RefType>(type);
  SmallVector<std::string> sizes;
  for (const int64_t size : ref ? ref.getShape() : cast<ShapedType>(type).getShape())
    sizes.push_back(ShapedType::isDynamic(size) ? "?" : std::to_string(size));
  return spellElement(type) + "[" + llvm::join(sizes, ", ") + "]";
}

std::string quotedName(Value ref) {
  Operation* root = rootOf(ref).getDefiningOp();
  StringRef name;
  if (auto declaration = dyn_cast<DeclarationOpInterface>(root)) name = declaration.getName();
  if (auto allocation = dyn_cast<AllocOp>(root)) name = allocation.getName();
  return name.empty() ? "a buffer" : "`" + name.str() + "`";
}

std::string describeBuffer(Value ref) {
  const auto type = cast<RefType>(rootOf(ref).getType());
  const MemorySpace space =
      type.getSpace() == MemorySpace::Any ? MemorySpace::Hbm : type.getSpace();
  return quotedName(ref) + " is " + spell(type) + " in " + stringifyMemorySpace(space).upper();
}

std::string nameOfIndex(Value index, Operation* user) {
  constexpr size_t kLongestExpression = 40;
  const Excerpt use = excerptOf(user);
  Operation* definition = index.getDefiningOp();
  // A grid position or a loop's counter has no line of its own.
  if (definition == nullptr) return onlyMatch(R"(ds\( *([A-Za-z_][A-Za-z_0-9]*) *,)", use.text);
  const Excerpt made = excerptOf(definition);
  if (made == use) return "";
  std::string variable = onlyMatch("^[ \t]*([A-Za-z_][A-Za-z_0-9]*) *[-+*]?= *$", made.before);
  if (!variable.empty()) return variable;
  return made.text.size() <= kLongestExpression ? made.text : "";
}

}  // namespace smalti::rules
