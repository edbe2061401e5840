#include "interp/matmul/kernels.h"

#if defined(__x86_64__) && defined(__linux__)

#include <immintrin.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdint>

#include "interp/matmul/amx.h"

#define SMALTI_AMX __attribute__((target("amx-tile,amx-int8,avx512f,avx512bw,avx512vl")))

namespace smalti::interp::matmul {
namespace {

// The operand of ldtilecfg.
struct alignas(64) TileConfig {
  uint8_t palette = 1;
  std::array<uint8_t, 15> reserved = {};
  std::array<uint16_t, 16> row_bytes = {64, 64, 64, 64, 64, 64, 64, 64};
  std::array<uint8_t, 16> rows = {16, 16, 16, 16, 16, 16, 16, 16};
};

// Registers 0 to 3 hold the sums, 4 and 5 the left operand, and 6 and 7 the right.
SMALTI_AMX void MultiplyTiles(const AmxProduct& product) {
  constexpr int64_t kLhsBytes = kBlockWords * sizeof(Lane);
  constexpr int64_t kSumBytes = kTallRows * sizeof(Lane);
  constexpr int64_t kRhsBytes = kMaxPanelColumns * sizeof(Lane);
  // GCC's intrinsics do not tell it that they read memory.
  std::atomic_signal_fence(std::memory_order_seq_cst);
  _tile_zero(0);
  _tile_zero(1);
  _tile_zero(2);
  _tile_zero(3);
  for (int64_t word = 0; word < product.words; word += kAmxSide) {
    const Lane* rhs = product.rhs + word * kMaxPanelColumns;
    _tile_loadd(4, product.lhs + word, kLhsBytes);
    _tile_stream_loadd(6, rhs, kRhsBytes);
    _tile_dpbsud(0, 4, 6);
    _tile_stream_loadd(7, rhs + kAmxSide, kRhsBytes);
    _tile_dpbsud(1, 4, 7);
    _tile_loadd(5, product.lhs + kAmxSide * kBlockWords + word, kLhsBytes);
    _tile_dpbsud(2, 5, 6);
    _tile_dpbsud(3, 5, 7);
  }
  Lane* lower = product.sums + kAmxSide * kTallRows;
  _tile_stored(0, product.sums, kSumBytes);
  _tile_stored(1, product.sums + kAmxSide, kSumBytes);
  _tile_stored(2, lower, kSumBytes);
  _tile_stored(3, lower + kAmxSide, kSumBytes);
}

template <int kRhsBits>
SMALTI_AMX void MultiplyStrip(const Strip& strip) {
  // Other libraries use the registers between two calls.
  static constexpr TileConfig kConfig;
  _tile_loadconfig(&kConfig);
  MultiplyTall(strip, 1 << (kRhsBits - 1), MultiplyTiles);
  _tile_release();
}

// Linux saves the registers only for a process that has asked.
bool MayUseTiles() {
  constexpr int kRequestPermission = 0x1023;  // ARCH_REQ_XCOMP_PERM
  constexpr int kTileData = 18;               // XFEATURE_XTILEDATA
  return __builtin_cpu_supports("amx-int8") &&
         syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
}

}  // namespace

MultiplyKernel AmxKernel(int rhs_bits) {
  if (!MayUseTiles()) return nullptr;
  return rhs_bits == 4 ? MultiplyStrip<4> : MultiplyStrip<8>;
}

}  // namespace smalti::interp::matmul

#else

namespace smalti::interp::matmul {

MultiplyKernel AmxKernel(int /*rhs_bits*/) { return nullptr; }

}  // namespace smalti::interp::matmul

#endif
