#include "interp/ops/random.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "interp/machine/core.h"
#include "interp/memory/strided.h"
#include "interp/ops/vector_taint.h"
#include "interp/simd/scalar.h"

namespace smalti::interp::ops {

namespace {

constexpr int64_t kRowLanes = 128;
using RandomRow = std::array<Lane, kRowLanes>;

// The exclusive or of the two words that Threefry-2x32, with 20 rounds, gives for (count, count).
constexpr uint32_t ThreefryWord(uint32_t key0, uint32_t key1, uint32_t count) {
  constexpr std::array kRotations = {13, 15, 26, 6, 17, 29, 16, 24};
  const std::array keys = {key0, key1, key0 ^ key1 ^ 0x1BD11BDAU};
  uint32_t x = count + key0;
  uint32_t y = count + key1;
  for (uint32_t group = 0; group < 5; ++group) {
    for (uint32_t round = 0; round < 4; ++round) {
      x += y;
      y = std::rotl(y, kRotations[group % 2 * 4 + round]) ^ x;
    }
    x += keys[(group + 1) % 3];
    y += keys[(group + 2) % 3] + group + 1;
  }
  return x ^ y;
}

// 64 copies of xorshift128+, each of which fills two lanes of a row.
struct Generator {
  static constexpr int kCopies = kRowLanes / 2;

  void Reset(uint32_t key0, uint32_t key1) {
    std::array<uint32_t, 2 * kRowLanes> words;
    for (uint32_t i = 0; i < words.size(); ++i) words[i] = ThreefryWord(key0, key1, i);
    for (int i = 0; i < kRowLanes; ++i) {
      (i % 2 == 0 ? older : newer)[i / 2] = uint64_t{words[kRowLanes + i]} << 32 | words[i];
    }
  }

  RandomRow NextRow() {
    std::array<uint64_t, kCopies> sums;
    for (int i = 0; i < kCopies; ++i) {
      const uint64_t a = older[i] ^ older[i] << 23;
      const uint64_t b = newer[i];
      older[i] = b;
      newer[i] = a ^ b ^ a >> 17 ^ b >> 26;
      sums[i] = b + newer[i];
    }
    return std::bit_cast<RandomRow>(sums);
  }

  std::array<uint64_t, kCopies> older{};
  std::array<uint64_t, kCopies> newer{};
  bool is_seeded = false;
  Taint taint = 0;  // Of the seed.
};

// Each register takes a full register's bits, however little of it the matrix fills.
void DrawMatrix(Generator& generator, int sublanes, Lane* out, int64_t rows, int64_t columns) {
  for (int64_t top = 0; top < rows; top += sublanes) {
    for (int64_t left = 0; left < columns; left += kRowLanes) {
      for (int64_t row = top; row < top + sublanes; ++row) {
        const RandomRow bits = generator.NextRow();
        if (row < rows)
          std::copy_n(bits.data(), std::min(kRowLanes, columns - left), out + row * columns + left);
      }
    }
  }
}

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
  auto& generator = core.StateOf<Generator>();
  // The TPU compiler takes one seed or two. Any between the first and the last still count here.
  Lane first = core.scalar(seeds.front()).bits;
  for (size_t i = 1; i + 1 < seeds.size(); ++i)
    first = ThreefryWord(core.scalar(seeds[i]).bits, first, i);
  generator.Reset(core.scalar(seeds.back()).bits, first);
  generator.is_seeded = true;
  generator.taint = 0;
  for (Slot slot : seeds)
    generator.taint = std::max(generator.taint, Smeared(core.scalar(slot).taint));
}

void RandomBits::Run(Core& core) const {
  auto& generator = core.StateOf<Generator>();
  Taint taint = generator.taint;
  if (!generator.is_seeded) {
    // Varied bits, so that a loop which draws until it succeeds still ends.
    if (generator.newer[0] == 0) generator.Reset(0, 0);
    taint = core.origins().TaintForUnseeded(core.now());
  }
  VectorValue& vec = core.vector(result);
  vec.Allocate(*type, taint != 0);
  const Dims& shape = type->shape;
  const int64_t columns = shape.back();
  const int64_t rows = shape.size() > 1 ? shape[shape.size() - 2] : 1;
  for (int64_t at = 0; at < type->count; at += rows * columns) {
    DrawMatrix(generator, core.options().chip->sublanes, reinterpret_cast<Lane*>(vec.data) + at,
               rows, columns);
  }
  if (taint != 0) std::fill_n(vec.taints, type->count, taint);
}

void StochasticRound::Run(Core& core) const {
  const VectorValue values = core.vector(source).Densified();
  const VectorValue random = core.vector(bits).Densified();
  VectorValue& vec = core.vector(result);
  vec.Allocate(*type, values.taints != nullptr || random.taints != nullptr);
  const auto round = IsFloat(type->element) ? RoundToFloat : RoundToInteger;
  const bool is_exact = core.options().numerics == Numerics::kExact;
  for (int64_t i = 0; i < type->count; ++i) {
    const Lane value = reinterpret_cast<const Lane*>(values.data)[i];
    WriteWord(
        type->bytes(), vec.data, i,
        round(type->element, std::bit_cast<float>(is_exact ? value : scalar::Canonical(value)),
              reinterpret_cast<const Lane*>(random.data)[i]));
  }
  if (vec.taints == nullptr) return;
  std::fill_n(vec.taints, type->count, 0);
  for (const Taint* taints : {values.taints, random.taints}) {
    if (taints != nullptr) SpreadTaints({type->count}, vec.taints, {1}, taints, {1});
  }
}

}  // namespace smalti::interp::ops
