#include "dialect/rules/divisibility.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "dialect/dialect.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace smalti::rules {
namespace {

// Integers have 32 bits, so a product of two that are reduced like this cannot overflow.
Congruence reduced(int64_t modulus, int64_t remainder) {
  constexpr int64_t kLargest = int64_t{1} << 30;
  if (modulus == 0) return Congruence::exactly(static_cast<int32_t>(remainder));
  if (modulus > kLargest) modulus = std::gcd(modulus, kLargest);
  return {.modulus = modulus, .remainder = (remainder % modulus + modulus) % modulus};
}

int64_t knownFactor(Congruence a) { return std::gcd(a.modulus, a.remainder); }

Congruence either(Congruence a, Congruence b) {
  return reduced(std::gcd(std::gcd(a.modulus, b.modulus), a.remainder - b.remainder), a.remainder);
}

Congruence sum(Congruence a, Congruence b, int64_t sign) {
  return reduced(std::gcd(a.modulus, b.modulus), a.remainder + sign * b.remainder);
}

Congruence product(Congruence a, Congruence b) {
  return reduced(
      std::gcd(a.modulus * b.modulus, std::gcd(a.modulus * b.remainder, b.modulus * a.remainder)),
      a.remainder * b.remainder);
}

Congruence quotient(Congruence a, Congruence b) {
  const int64_t divisor = b.constant().value_or(0);
  if (divisor == 0) return {};
  if (a.constant()) return reduced(0, a.remainder / divisor);
  return a.isMultipleOf(divisor) ? reduced(std::abs(a.modulus / divisor), a.remainder / divisor)
                                 : Congruence();
}

// Whichever way the quotient rounds, this is `a` less a multiple of `b`.
Congruence remainderOf(Congruence a, Congruence b) {
  const int64_t divisor = b.constant().value_or(0);
  if (divisor != 0 && (a.constant() || a.isMultipleOf(divisor)))
    return reduced(0, a.remainder % divisor);
  return reduced(std::gcd(a.modulus, knownFactor(b)), a.remainder);
}

Congruence powerOfTwo(Congruence exponent) {
  const int64_t bits = exponent.constant().value_or(-1);
  return bits >= 0 && bits < 31 ? Congruence::exactly(int64_t{1} << bits) : Congruence();
}

int trailingZeros(Congruence a) {
  return std::min(std::countr_zero(static_cast<uint64_t>(knownFactor(a))), 30);
}

Congruence withTrailingZeros(int zeros) { return {.modulus = int64_t{1} << zeros}; }

// The compiler sees a constant in each copy of the body.
bool isFullyUnrolled(scf::ForOp loop) {
  const std::optional<APInt> trips = loop.getStaticTripCount();
  const auto factor = loop->getAttrOfType<IntegerAttr>(kUnrollAttrName);
  return trips && trips->ule(factor ? factor.getInt() : 1);
}

}  // namespace

Congruence Divisibility::of(Value value) const {
  if (const auto found = known.find(value); found != known.end()) return found->second;
  // A branch's result is asked for after its regions have been visited.
  auto branch = value.getDefiningOp<scf::IfOp>();
  if (!branch) return {};
  const unsigned number = cast<OpResult>(value).getResultNumber();
  return either(known.lookup(branch.thenYield().getOperand(number)),
                known.lookup(branch.elseYield().getOperand(number)));
}

void Divisibility::set(Value value, Congruence congruence) {
  if (congruence.modulus != 1) known[value] = congruence;
}

void Divisibility::visit(Operation* op) {
  if (auto kernel = dyn_cast<KernelOp>(op)) {
    for (const auto [position, size] :
         llvm::zip(kernel.getBody()->getArguments(), kernel.getGrid())) {
      if (size == 1) set(position, Congruence::exactly(0));
    }
  } else if (auto loop = dyn_cast<scf::ForOp>(op)) {
    const Congruence first = of(loop.getLowerBound());
    set(loop.getInductionVar(),
        isFullyUnrolled(loop) ? first : sum(first, product({}, of(loop.getStep())), 1));
    for (const auto [initial, carried, next, result] :
         llvm::zip(loop.getInitArgs(), loop.getRegionIterArgs(), loop.getYieldedValues(),
                   loop.getResults())) {
      if (carried != next) continue;
      set(carried, of(initial));
      set(result, of(initial));
    }
  } else if (op->getNumResults() == 1 && op->getResult(0).getType().isInteger(32)) {
    set(op->getResult(0), ofResult(op));
  }
}

Congruence Divisibility::ofResult(Operation* op) const {
  const auto operand = [&](unsigned index) { return of(op->getOperand(index)); };
  return TypeSwitch<Operation*, Congruence>(op)
      .Case([](arith::ConstantOp constant) {
        return Congruence::exactly(cast<IntegerAttr>(constant.getValue()).getInt());
      })
      .Case([&](arith::AddIOp) { return sum(operand(0), operand(1), 1); })
      .Case([&](arith::SubIOp) { return sum(operand(0), operand(1), -1); })
      .Case([&](arith::MulIOp) { return product(operand(0), operand(1)); })
      .Case([&](arith::ShLIOp) { return product(operand(0), powerOfTwo(operand(1))); })
      .Case<arith::DivSIOp, arith::DivUIOp>([&](auto) { return quotient(operand(0), operand(1)); })
      .Case<arith::ShRSIOp, arith::ShRUIOp>(
          [&](auto) { return quotient(operand(0), powerOfTwo(operand(1))); })
      .Case<arith::RemSIOp, arith::RemUIOp>(
          [&](auto) { return remainderOf(operand(0), operand(1)); })
      .Case<arith::MinSIOp, arith::MinUIOp, arith::MaxSIOp, arith::MaxUIOp>(
          [&](auto) { return either(operand(0), operand(1)); })
      .Case([&](arith::SelectOp) { return either(operand(1), operand(2)); })
      .Case([&](arith::AndIOp) {
        return withTrailingZeros(std::max(trailingZeros(operand(0)), trailingZeros(operand(1))));
      })
      .Case<arith::OrIOp, arith::XOrIOp>([&](auto) {
        return withTrailingZeros(std::min(trailingZeros(operand(0)), trailingZeros(operand(1))));
      })
      .Case([&](AssumeMultipleOp promise) {
        const Congruence value = operand(0);
        return value.isMultipleOf(promise.getMultiple())
                   ? value
                   : reduced(std::lcm(knownFactor(value), promise.getMultiple()), 0);
      })
      .Default(Congruence());
}

}  // namespace smalti::rules
