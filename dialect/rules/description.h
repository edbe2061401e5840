// What a rule says, without its test. This header needs no MLIR.
#ifndef SMALTI_DIALECT_RULES_DESCRIPTION_H_
#define SMALTI_DIALECT_RULES_DESCRIPTION_H_

#include <string_view>
#include <vector>

namespace smalti::rules {

// The newest JAX that the rules are known to hold for.
inline constexpr std::string_view kNewestJax = "0.12.2";

// The name of the location of ops that together stand for one of Mosaic's. The TPU compiler never
// sees those, so no rule applies to them.
inline constexpr std::string_view kDecomposedName = "smalti.decomposed";

// See Rule.
struct Description {
  std::string_view name;
  std::string_view condition;
  std::vector<std::string_view> chips;
  bool isForSparseCore;
  bool isCertain;
  std::string_view message;
  std::string_view remedy;
  std::string_view evidence;
  std::string_view lastLibtpu;
};

std::vector<Description> describeRules();

}  // namespace smalti::rules

#endif  // SMALTI_DIALECT_RULES_DESCRIPTION_H_
