#include "interp/ops/random.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "interp/base/stable_hash.h"
#include "interp/machine/core.h"
#include "interp/memory/strided.h"
#include "interp/ops/vector_taint.h"
#include "interp/simd/scalar.h"

namespace smalti::interp::ops {

namespace {

using split_mix::kIncrement;
using split_mix::Scramble;

struct Generator {
  uint64_t state = 0;
  Taint taint = 0;  // Of the seed.
};

double Fraction(Lane bits) { return std::ldexp(bits, -32); }

uint32_t RoundToInteger(ElementType type, float value, Lane bits) {
  const double limit = std::ldexp(1, BitsOf(type) - 1);
  const double rounded = std::isnan(value) ? 0 : std::floor(value + Fraction(bits));
  return NarrowScalar(type, static_cast<int32_t>(std::clamp(rounded, -limit, limit - 1)));
}

uint32_t RoundToFloat(ElementType type, float value, Lane bits) {
  const auto value_of = [&](uint32_t stored) {
    return std::bit_cast<float>(WidenScalar(type, stored));
  };
  const uint32_t nearest = NarrowScalar(type, std::bit_cast<Lane>(std::abs(value)));
  const double magnitude = std::abs(value);
  const double near = value_of(nearest);
  // Among positive floats, the next bit pattern is the next value.
  const double far = value_of(near < magnitude ? nearest + 1 : nearest - 1);
  const bool between =
      near != magnitude && std::isfinite(far) && (near < magnitude) == (magnitude < far);
  const bool away = between && Fraction(bits) < (magnitude - near) / (far - near);
  return NarrowScalar(
      type, std::bit_cast<Lane>(std::copysign(static_cast<float>(away ? far : near), value)));
}

}  // namespace

void Seed::Run(Core& core) const {
  Generator& generator = core.StateOf<Generator>() = {};
  for (Slot slot : seeds) {
    generator.state = Scramble(generator.state + kIncrement + core.scalar(slot).bits);
    generator.taint = std::max(generator.taint, Smeared(core.scalar(slot).taint));
  }
}

void RandomBits::Run(Core& core) const {
  auto& generator = core.StateOf<Generator>();
  VectorValue& vec = core.vector(result);
  vec.Allocate(*type, generator.taint != 0);
  auto* lanes = reinterpret_cast<Lane*>(vec.data);
  const uint64_t state = generator.state;
  for (int64_t i = 0; i < type->count; ++i) lanes[i] = Scramble(state + (i + 1) * kIncrement) >> 32;
  generator.state += type->count * kIncrement;
  if (vec.taints != nullptr) std::fill_n(vec.taints, type->count, generator.taint);
}

void StochasticRound::Run(Core& core) const {
  const VectorValue values = core.vector(source).Densified();
  const VectorValue random = core.vector(bits).Densified();
  VectorValue& vec = core.vector(result);
  vec.Allocate(*type, values.taints != nullptr || random.taints != nullptr);
  const auto round = IsFloat(type->element) ? RoundToFloat : RoundToInteger;
  for (int64_t i = 0; i < type->count; ++i) {
    WriteWord(type->bytes(), vec.data, i,
              round(type->element, reinterpret_cast<const float*>(values.data)[i],
                    reinterpret_cast<const Lane*>(random.data)[i]));
  }
  if (vec.taints == nullptr) return;
  std::fill_n(vec.taints, type->count, 0);
  for (const Taint* taints : {values.taints, random.taints}) {
    if (taints != nullptr) SpreadTaints({type->count}, vec.taints, {1}, taints, {1});
  }
}

}  // namespace smalti::interp::ops
