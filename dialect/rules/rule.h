// One thing that the TPU compiler refuses. docs/rules.md is written from these records.
#ifndef SMALTI_DIALECT_RULES_RULE_H_
#define SMALTI_DIALECT_RULES_RULE_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "dialect/ops.h"
#include "dialect/rules/divisibility.h"
#include "target/chips.h"

namespace smalti::rules {

struct Context {
  const Chip& chip;
  const Divisibility& integers;
};

// Where a rule applies.
struct Match {
  // For the `{name}`s in the rule's texts.
  std::vector<std::pair<std::string_view, std::string>> facts{};
  mlir::Value ref{};  // The one that it is about, if any. It gives the fact `ref`.
  // An integer that the compiler would take, given a promise that it is a multiple.
  mlir::Value unproven{};
  int64_t multiple = 0;
  std::optional<mlir::Location> location{};  // If that is not the op's.
};
using MaybeMatch = std::optional<Match>;

struct Matcher {
  std::vector<mlir::TypeID> ops;
  std::function<MaybeMatch(mlir::Operation*, const Context&)> match;
};

// `match` takes an `Op`, or an operation if there are `Others`, and perhaps the context.
template <typename Op, typename... Others, typename Function>
Matcher on(Function match) {
  return {{mlir::TypeID::get<Op>(), mlir::TypeID::get<Others>()...},
          [match](mlir::Operation* op, const Context& context) -> MaybeMatch {
            const auto call = [&](auto typed) -> MaybeMatch {
              if constexpr (std::is_invocable_v<Function, decltype(typed)>) {
                return match(typed);
              } else {
                return match(typed, context);
              }
            };
            if constexpr (sizeof...(Others) == 0) {
              return call(mlir::cast<Op>(op));
            } else {
              return call(op);
            }
          }};
}

inline MaybeMatch matchIf(bool condition) { return condition ? MaybeMatch(Match()) : std::nullopt; }

// The first and last generation of chips.
struct Generations {
  static constexpr int kAny = 99;
  int first = 0;
  int last = kAny;
};

enum class Confidence : uint8_t {
  kCertain,   // Seen in autumn 2026, or asserted by a test of JAX's. An error.
  kProbable,  // One report or a skipped test, with no sign that it was lifted. A warning.
};

struct Rule {
  std::string_view name;
  std::string_view condition;
  Generations chips = {};
  bool isForSparseCore = false;
  Confidence confidence;
  std::string_view problem;
  std::string_view message;  // The compiler's own. Empty if nobody has quoted it.
  // Whether the compiler's error names an op, of which JAX then makes a MosaicError.
  bool citesOp = true;
  std::string_view remedy;
  std::string_view evidence;
  std::string_view lastLibtpu = {};  // At which it was seen, if the evidence says.
  Matcher matcher;
};

// The families. Of those that match one op, the first counts.
std::vector<Rule> alignmentRules();
std::vector<Rule> dmaRules();
std::vector<Rule> matmulRules();
std::vector<Rule> shapeRules();
std::vector<Rule> typeRules();

}  // namespace smalti::rules

#endif  // SMALTI_DIALECT_RULES_RULE_H_
