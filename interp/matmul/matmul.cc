// Cuts a product into blocks. A block of the right operand is packed to stay in L2; strips of six
// rows of the left operand, which stay in L1, then pass over it and write whole rows of the result.
#include "interp/matmul/matmul.h"

#include <algorithm>
#include <array>
#include <memory>
#include <span>
#include <utility>

#include "interp/base/dims.h"
#include "interp/matmul/kernels.h"
#include "interp/matmul/operand.h"
#include "interp/matmul/zero_runs.h"
#include "interp/simd/float_mode.h"

namespace smalti::interp {
namespace matmul {
namespace {

constexpr int64_t kMaxBlockWords = 3 * kRunDepth;  // A block of bf16x3 is one run.
constexpr int64_t kRhsWords = 64 * 1024;           // Half of a small L2.
constexpr int64_t kSkinnyRhsWords = 4 * 1024;  // Half of L1, for a block that is used only twice.
constexpr int64_t kSkinnyRows = 2 * kTileRows;
constexpr int64_t kMaxBlockColumns = 1024;
constexpr int64_t kTransposedRows = 96;  // Whole tiles, and whole cache lines of bf16.
// Room for what packing writes past a line's end. It also keeps strides off powers of two.
constexpr int64_t kSlackWords = 2 * kMaxLanes + 1;

constexpr int64_t LhsStride(int64_t words) { return RoundUp(words + kSlackWords, kMaxLanes); }

struct Workspace {
  alignas(64) std::array<Lane, kTransposedRows * LhsStride(kMaxBlockWords)> lhs;
  alignas(64) std::array<Lane, kRhsWords + kMaxBlockColumns * kSlackWords> rhs;
};

Workspace& ThreadWorkspace() {
  thread_local const auto workspace = std::make_unique_for_overwrite<Workspace>();
  return *workspace;
}

constexpr std::array kWhole = {Part::kWhole};
// High x high comes first: if it overflows, the infinity has the right sign.
constexpr std::array kLhsParts = {Part::kHigh, Part::kFiniteHigh, Part::kLow};
constexpr std::array kRhsParts = {Part::kHigh, Part::kLow, Part::kFiniteHigh};

bool HasFloat(const MatmulProblem& p) { return IsFloat(p.lhs.type) || IsFloat(p.rhs.type); }

bool IsSplit(const MatmulProblem& p) {
  return HasFloat(p) && p.precision == MatmulPrecision::kBf16x3;
}

const Arithmetic& ArithmeticFor(const Kernels& kernels, const MatmulProblem& p) {
  if (HasFloat(p)) return p.precision == MatmulPrecision::kF32 ? kernels.f32 : kernels.bf16;
  const int bits = std::max(BitsOf(p.lhs.type), BitsOf(p.rhs.type));
  if (bits <= 8) return BitsOf(p.rhs.type) <= 4 ? kernels.i4 : kernels.i8;
  return bits <= 16 ? kernels.i16 : kernels.i32;
}

Block LhsOf(const MatmulProblem& p) {
  return {.data = p.lhs.data,
          .type = p.lhs.type,
          .line_stride = p.lhs.row_stride,
          .depth_stride = p.lhs.column_stride,
          .lines = p.m,
          .depth = p.k};
}

Block RhsOf(const MatmulProblem& p) {
  return {.data = p.rhs.data,
          .type = p.rhs.type,
          .line_stride = p.rhs.column_stride,
          .depth_stride = p.rhs.row_stride,
          .lines = p.n,
          .depth = p.k};
}

class BlockedProduct {
 public:
  BlockedProduct(const Kernels& kernels, const MatmulProblem& p)
      : kernels_(kernels),
        problem_(p),
        arithmetic_(ArithmeticFor(kernels, p)),
        lhs_(kernels, arithmetic_, Side::kLhs, LhsOf(p),
             IsSplit(p) ? std::span<const Part>(kLhsParts) : kWhole),
        rhs_(kernels, arithmetic_, Side::kRhs, RhsOf(p),
             IsSplit(p) ? std::span<const Part>(kRhsParts) : kWhole),
        workspace_(ThreadWorkspace()) {
    strip_.out_row_stride = p.out_row_stride;
  }

  void Run() {
    const bool split = IsSplit(problem_);
    const int64_t step = split ? kRunDepth : kBlockWords * arithmetic_.elements_per_word;
    for (first_depth_ = MultiplyWholeRunsByVector(); first_depth_ < problem_.k;
         first_depth_ += step) {
      depth_ = std::min(step, problem_.k - first_depth_);
      strip_.words = WordsOf(arithmetic_, depth_) * (split ? kLhsParts.size() : 1);
      // Integer sums are the same in any order.
      const bool one_run = split || !HasFloat(problem_);
      strip_.run_words = one_run ? std::min(strip_.words, arithmetic_.most_run_words)
                                 : WordsOf(arithmetic_, kRunDepth);
      strip_.accumulate = problem_.accumulate || first_depth_ > 0;
      packed_row_ = -1;
      MultiplyPacked(MultiplyUnpacked());
    }
  }

 private:
  // For one row times columns that are contiguous. Returns the depth done.
  int64_t MultiplyWholeRunsByVector() {
    const SourceKernels* source = rhs_.direct();
    if (problem_.m != 1 || source == nullptr || source->multiply_by_vector == nullptr ||
        rhs_.whole().depth_stride != 1) {
      return 0;
    }
    constexpr int64_t kMostDepth = kRhsWords / 2;
    const int64_t granule = arithmetic_.lanes * kRunDepth;
    const int64_t end = problem_.k / granule * granule;
    for (int64_t first = 0; first < end; first += kMostDepth) {
      const int64_t depth = std::min(kMostDepth, end - first);
      Block runs = lhs_.whole().Slice(0, depth / kRunDepth, first, kRunDepth);
      runs.line_stride = runs.depth_stride * kRunDepth;
      const int64_t stride = arithmetic_.panel_columns * (kRunDepth + kSlackWords);
      Operand(kernels_, arithmetic_, Side::kRhs, runs, kWhole)
          .Pack(runs, workspace_.rhs.data(), stride);
      source->multiply_by_vector({.matrix = rhs_.whole().Slice(0, problem_.n, first, depth),
                                  .vector = workspace_.rhs.data(),
                                  .panel_stride = stride,
                                  .out = problem_.out,
                                  .accumulate = problem_.accumulate || first > 0});
    }
    return end;
  }

  // With few rows, packing the right operand costs more than it saves. Returns the columns done.
  int64_t MultiplyUnpacked() {
    const SourceKernels* source = rhs_.direct();
    const int64_t columns = problem_.n / kMaxLanes * kMaxLanes;
    // Rounding is too slow to do for each tile.
    const bool rounds = source == &arithmetic_.wide && problem_.precision != MatmulPrecision::kF32;
    if (problem_.m > (rounds ? kTileRows : kSkinnyRows) || source == nullptr ||
        source->multiply_unpacked == nullptr || rhs_.whole().line_stride != 1 || depth_ % 2 != 0 ||
        columns == 0) {
      return 0;
    }
    const Block block = rhs_.whole().Slice(0, columns, first_depth_, depth_);
    strip_.rhs = block.data;
    strip_.rhs_depth_bytes = block.depth_stride * StoredBytes(block.type);
    strip_.rhs_panel_bytes = arithmetic_.panel_columns * StoredBytes(block.type);
    MultiplyAllRows(source->multiply_unpacked, 0, columns);
    return columns;
  }

  void MultiplyPacked(int64_t first_column) {
    const int64_t panel = arithmetic_.panel_columns;
    const int64_t panel_stride = panel * (strip_.words + kSlackWords);
    const int64_t step = BlockColumns();
    strip_.rhs = reinterpret_cast<const std::byte*>(workspace_.rhs.data());

    strip_.rhs_panel_bytes = panel_stride * sizeof(Lane);
    for (int64_t column = first_column; column < problem_.n; column += step) {
      const int64_t columns = std::min(step, problem_.n - column);
      rhs_.Pack(rhs_.whole().Slice(column, columns, first_depth_, depth_), workspace_.rhs.data(),
                panel_stride);
      if (arithmetic_.multiply_tall != nullptr && problem_.m > kSkinnyRows) {
        MultiplyTallStrips(column, columns);
      } else if (HasFloat(problem_)) {
        ZeroRunSkipper skipper(arithmetic_);
        MultiplyAllRows([&](const Strip& strip) { skipper.Multiply(strip); }, column, columns);
      } else {
        MultiplyAllRows(arithmetic_.multiply, column, columns);
      }
    }
  }

  int64_t BlockColumns() const {
    const int64_t panel = arithmetic_.panel_columns;
    const int64_t budget = problem_.m <= kSkinnyRows ? kSkinnyRhsWords : kRhsWords;
    return std::clamp(budget / strip_.words / panel * panel, panel, kMaxBlockColumns);
  }

  template <typename Multiply>
  void MultiplyAllRows(Multiply multiply, int64_t column, int64_t columns) {
    const bool by_columns = lhs_.whole().depth_stride != 1;
    const int64_t step = by_columns ? kTransposedRows : kSkinnyRows;
    strip_.columns = columns;
    for (int64_t row = 0; row < problem_.m; row += step) {
      const int64_t rows = std::min(step, problem_.m - row);
      PrepareLhs(row, rows);
      const std::byte* lhs = strip_.lhs;
      for (int64_t done = 0; done < rows; done += strip_.rows) {
        // Very short tiles wait for their own sums, so the last two share their rows evenly.
        const int64_t left = rows - done;
        strip_.rows = left <= kTileRows ? left : std::min<int64_t>(kTileRows, (left + 1) / 2);
        strip_.lhs = lhs + done * strip_.lhs_row_bytes;
        strip_.out = problem_.out + (row + done) * problem_.out_row_stride + column;
        if (!by_columns) strip_.upcoming = UpcomingRows(row + done + step);
        multiply(strip_);
      }
    }
  }

  void MultiplyTallStrips(int64_t column, int64_t columns) {
    strip_.columns = columns;
    for (int64_t row = 0; row < problem_.m; row += kTallRows) {
      strip_.rows = std::min(kTallRows, problem_.m - row);
      PrepareLhs(row, strip_.rows);
      strip_.out = problem_.out + row * problem_.out_row_stride + column;
      arithmetic_.multiply_tall(strip_);
    }
  }

  Upcoming UpcomingRows(int64_t row) const {
    if (row >= problem_.m) return {};
    const Block block = lhs_.whole().Slice(row, std::min<int64_t>(kTileRows, problem_.m - row),
                                           first_depth_, depth_);
    const int bytes = StoredBytes(block.type);
    return {.data = block.data,
            .row_bytes = block.line_stride * bytes,
            .rows = block.lines,
            .round_bytes =
                IsSplit(problem_) ? bytes : DepthPerRound(arithmetic_.elements_per_word) * bytes};
  }

  void PrepareLhs(int64_t row, int64_t rows) {
    const Block block = lhs_.whole().Slice(row, rows, first_depth_, depth_);
    const SourceKernels* source = lhs_.direct();
    if (source != nullptr && source->holds_words && block.depth_stride == 1 &&
        depth_ % DepthPerRound(arithmetic_.elements_per_word) == 0) {
      strip_.lhs = block.data;
      strip_.lhs_row_bytes = block.line_stride * StoredBytes(block.type);
      return;
    }
    const int64_t stride = LhsStride(strip_.words);
    if (packed_row_ != row) lhs_.Pack(block, workspace_.lhs.data(), stride);
    packed_row_ = row;
    strip_.lhs = reinterpret_cast<const std::byte*>(workspace_.lhs.data());
    strip_.lhs_row_bytes = stride * sizeof(Lane);
  }

  const Kernels& kernels_;
  const MatmulProblem& problem_;
  const Arithmetic& arithmetic_;
  Operand lhs_;
  Operand rhs_;
  Workspace& workspace_;
  int64_t first_depth_ = 0;
  int64_t depth_ = 0;
  int64_t packed_row_ = -1;  // The first row of what the workspace holds for this depth.
  Strip strip_ = {};
};

MatrixView Transposed(MatrixView matrix) {
  std::swap(matrix.row_stride, matrix.column_stride);
  return matrix;
}

// A single column would leave all lanes but one idle, so the result is computed as a row. Rows of
// the matrix are taken a few at a time, so that they are read from end to end.
void MultiplyByVector(const Kernels& kernels, const MatmulProblem& p) {
  const int64_t step = p.lhs.column_stride == 1 ? 4 * kMaxLanes : p.m;
  for (int64_t row = 0; row < p.m; row += step) {
    MatmulProblem part = p;
    part.m = 1;
    part.n = part.out_row_stride = std::min(step, p.m - row);
    part.lhs = Transposed(p.rhs);
    part.rhs = Transposed(p.lhs);
    part.rhs.data += row * p.lhs.row_stride * StoredBytes(p.lhs.type);
    part.out += row;
    BlockedProduct(kernels, part).Run();
  }
}

}  // namespace

const Kernels& BestKernels() {
  static const Kernels kBest = [] {
    Kernels kernels = HighwayKernels();
    if (const Arithmetic* bf16 = Avx512Bf16Arithmetic()) {
      kernels.name = "AVX3_BF16";
      kernels.bf16 = *bf16;
    }
    if (kernels.i8.elements_per_word == 4 && kernels.i8.panel_columns == kMaxPanelColumns) {
      kernels.i8.multiply_tall = AmxKernel(8);
      kernels.i4.multiply_tall = AmxKernel(4);
    }
    return kernels;
  }();
  return kBest;
}

void MatmulWith(const Kernels& kernels, const MatmulProblem& problem) {
  if (problem.m <= 0 || problem.n <= 0) return;
  if (problem.k <= 0) {
    for (int64_t row = 0; row < problem.m && !problem.accumulate; ++row) {
      std::fill_n(problem.out + row * problem.out_row_stride, problem.n, 0);
    }
    return;
  }
  const FloatMode mode(problem.precision != MatmulPrecision::kF32 || FloatMode::Flushing());
  // The order of a split product's passes is not symmetric.
  if (problem.n == 1 && problem.out_row_stride == 1 && !IsSplit(problem))
    return MultiplyByVector(kernels, problem);
  BlockedProduct(kernels, problem).Run();
}

}  // namespace matmul

void Matmul(const MatmulProblem& problem) { matmul::MatmulWith(matmul::BestKernels(), problem); }

}  // namespace smalti::interp
