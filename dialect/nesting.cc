#include "dialect/nesting.h"

#include <algorithm>
#include <string>

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringMap.h"

namespace smalti {
namespace {

// A region takes two brackets in generic form, and so does each caller in a location.
constexpr size_t kMaxDepth = 600;
constexpr size_t kMaxAffineLength = 600;
// An alias that uses another twice doubles in size, so a chain of them grows exponentially.
constexpr size_t kMaxAliasesInAlias = 1 << 16;

class Scanner {
 public:
  explicit Scanner(llvm::StringRef text) : text(text) {}

  std::optional<size_t> run() {
    while (at < text.size()) {
      const size_t start = at;
      if (!step()) return start;
    }
    return std::nullopt;
  }

 private:
  struct Alias {
    size_t depth = 0;
    size_t aliases = 0;
  };

  bool step() {
    const char c = text[at++];
    const llvm::StringRef rest = text.substr(at);
    switch (c) {
      case '"':
        skipString();
        break;
      case '/':
        at += rest.starts_with("/") ? std::min(rest.find_first_of("\n\r"), rest.size()) : 0;
        break;
      case '-':
        at += rest.starts_with(">") ? 1 : 0;
        break;
      case '(':
        return open(')');
      case '[':
        return open(']');
      case '{':
        return open('}');
      case '<':
        return open('>');
      case '#':
      case '!':
        return readAlias();
      case 'a':
        return !rest.starts_with("ffine_") || isShortAffine(rest);
      case '\n':
        if (closers.empty() && hasValue && defining != nullptr) endDefinitionBefore(rest);
        return true;
      default:
        if (!closers.empty() && closers.back() == c) closers.pop_back();
    }
    hasValue |= !llvm::isSpace(c);
    return true;
  }

  void skipString() {
    while (at < text.size() && text[at] != '"' && text[at] != '\n') at += text[at] == '\\' ? 2 : 1;
    at = std::min(at + 1, text.size());
  }

  static bool isShortAffine(llvm::StringRef rest) {
    if (!rest.starts_with("ffine_map") && !rest.starts_with("ffine_set")) return true;
    const llvm::StringRef head = rest.take_front(kMaxAffineLength);
    // A name that merely starts so, such as %affine_map, has no bracket after it.
    return !head.drop_front(9).ltrim().starts_with("<") || head.contains(")>") ||
           head.size() < kMaxAffineLength;
  }

  // A definition continues after a line break if the next line starts with `->`, `:` or a bracket.
  void endDefinitionBefore(llvm::StringRef rest) {
    const llvm::StringRef next = rest.take_front(kMaxDepth).ltrim().take_front();
    if (!llvm::StringRef("-:<(").contains(next)) defining = nullptr;
  }

  bool open(char closer) {
    closers.push_back(closer);
    return reach(closers.size());
  }

  bool reach(size_t depth) {
    if (defining != nullptr) defining->depth = std::max(defining->depth, depth);
    return depth <= kMaxDepth;
  }

  bool readAlias() {
    const size_t start = at - 1;
    while (at < text.size() &&
           (llvm::isAlnum(text[at]) || llvm::StringRef("_$.-").contains(text[at]))) {
      ++at;
    }
    const llvm::StringRef name = text.slice(start, at);
    if (const llvm::StringRef rest = text.substr(at).ltrim();
        closers.empty() && rest.starts_with("=")) {
      defining = &aliases[name];
      hasValue = false;
      at = text.size() - rest.size() + 1;
      return true;
    }
    hasValue = true;
    const auto found = aliases.find(name);
    if (found == aliases.end()) return true;
    // No alias can use itself, so its definition has ended, though its line has not.
    if (defining == &found->second) defining = nullptr;
    const Alias used = found->second;
    if (defining != nullptr && (defining->aliases += used.aliases + 1) > kMaxAliasesInAlias) {
      return false;
    }
    return reach(closers.size() + used.depth);
  }

  llvm::StringRef text;
  size_t at = 0;
  std::string closers;
  llvm::StringMap<Alias> aliases;
  Alias* defining = nullptr;
  bool hasValue = false;  // Whether the definition has got past its `=`.
};

}  // namespace

std::optional<size_t> findExcessiveNesting(std::string_view text) { return Scanner(text).run(); }

}  // namespace smalti
