#include "interp/ops/contract.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "interp/machine/core.h"
#include "interp/memory/poison.h"
#include "interp/memory/strided.h"
#include "interp/ops/non_finite.h"
#include "interp/ops/vector_taint.h"
#include "interp/threads/thread_pool.h"

namespace smalti::interp::ops {

namespace {

// Multiply-adds that take as long as handing work to a waiting thread.
constexpr int64_t kLeastWorkPerThread = 1 << 20;
// About a tenth of a second's worth, so that Ctrl-C is noticed.
constexpr double kMostWorkPerTask = 0x1p32;
// A multiple of every micro-kernel's tile.
constexpr int64_t kCutGranule = 64;

// A factor as a stack of matrices, [free, contracting], copied if its axes do not merge.
class Matrices {
 public:
  explicit Matrices(const Factor& factor)
      : data_(factor.data), type_(factor.type), batch_(Pick(factor.shape, factor.axes.batch)) {
    const ContractionAxes& axes = factor.axes;
    free = Product(Pick(factor.shape, axes.free));
    depth = Product(Pick(factor.shape, axes.contracting));

    const auto merged = [&](const Dims& group, int64_t size) -> std::optional<int64_t> {
      if (group.size() == 1 && size > 1) return factor.strides[static_cast<int>(group[0])];
      const Dims sizes = Pick(factor.shape, group);
      const auto strides = ReshapedStrides(sizes, Pick(factor.strides, group), {size});
      return strides ? std::optional(strides->back()) : std::nullopt;
    };
    const auto along_free = merged(axes.free, free);
    const auto along_depth = merged(axes.contracting, depth);
    if (along_free && along_depth) {
      batch_strides_ = Pick(factor.strides, axes.batch);
      free_stride_ = *along_free;
      depth_stride_ = *along_depth;
      return;
    }
    Dims order = axes.batch;
    for (int64_t axis : axes.free) order.push_back(axis);
    for (int64_t axis : axes.contracting) order.push_back(axis);
    const Dims shape = Pick(factor.shape, order);
    copy_ = Storage(Product(shape) * StoredBytes(type_));
    batch_strides_ = DenseStrides(shape);
    CopyStrided(StoredBytes(type_), shape, copy_.data(), batch_strides_, data_,
                Pick(factor.strides, order));
    data_ = copy_.data();
    free_stride_ = depth;
  }

  int64_t count() const { return Product(batch_); }

  // From row `first` on.
  MatrixView At(int64_t index, int64_t first) const {
    const int64_t offset = OffsetOf(IndexAt(index, batch_), batch_strides_) + first * free_stride_;
    return {data_ + offset * StoredBytes(type_), type_, free_stride_, depth_stride_};
  }

  int64_t free;
  int64_t depth;

 private:
  const std::byte* data_;
  ElementType type_;
  Dims batch_;
  Dims batch_strides_;
  int64_t free_stride_ = 1;
  int64_t depth_stride_ = 1;
  Storage copy_;
};

// An element of a factor goes into its own row or column of the result, and no more.
Terms TermsOf(const VectorValue& factor, const ContractionAxes& axes, int first_free, int rank) {
  Terms terms{factor, ReducedStrides(factor.type->shape, axes.contracting), Dims::Filled(rank, 0)};
  for (int i = 0; i < axes.batch.size(); ++i)
    terms.result_strides[i] = terms.strides[static_cast<int>(axes.batch[i])];
  for (int i = 0; i < axes.free.size(); ++i)
    terms.result_strides[first_free + i] = terms.strides[static_cast<int>(axes.free[i])];
  return terms;
}

// The worst taint in each row of a left factor, or each column of a right one.
class LineTaints {
 public:
  explicit LineTaints(const Terms& terms) : terms_(terms) {
    const auto& [factor, strides, in_result] = terms;
    if (factor.taints == nullptr) return;
    const Dims& shape = factor.type->shape;
    count_ = Reach(shape, strides) + 1;
    lines_ = Storage(count_ * sizeof(Taint));
    std::fill_n(lines_.data<Taint>(), count_, 0);
    SpreadTaints(shape, lines_.data<Taint>(), strides, factor.taints, factor.strides);
  }

  // How many at the end are known to be undefined, as a block's padding is.
  int64_t UndefinedAtEnd(const ContractionAxes& axes) const {
    if (!axes.batch.empty() || axes.free.size() != 1) return 0;
    int64_t end = count_;
    while (end > 0 && WithoutGuess(lines_.data<Taint>()[end - 1]) != 0) --end;
    return count_ - end;
  }

  void AssignTo(VectorValue& result) const {
    if (!lines_) return static_cast<void>(std::fill_n(result.taints, result.type->count, 0));
    CopyStrided(sizeof(Taint), result.type->shape, result.taints, result.strides,
                lines_.data<Taint>(), terms_.result_strides);
  }

  void SpreadTo(VectorValue& result) const {
    if (!lines_) return;
    SpreadTaints(result.type->shape, result.taints, result.strides, lines_.data<Taint>(),
                 terms_.result_strides);
  }

 private:
  const Terms& terms_;
  int64_t count_ = 0;
  Storage lines_;
};

Factor FactorOf(const VectorValue& vec, const ContractionAxes& axes, int64_t skipped_lines) {
  return {vec.data, vec.type->element, vec.type->shape, vec.strides, axes, skipped_lines};
}

// Leaves the result's taints to the caller. Skipped rows and columns get the undefined pattern.
void Multiply(Core& core, const Contraction& op, int64_t skipped_rows, int64_t skipped_columns) {
  VectorValue& vec = core.vector(op.result);
  const int64_t count = op.type->count;
  const Storage sums =
      op.type->bytes() == sizeof(Lane) ? vec.own_data : Storage(count * sizeof(Lane));
  if (op.accumulator)
    std::copy_n(core.vector(*op.accumulator).Widened().data, count * sizeof(Lane), sums.data());
  const bool exact = core.options().numerics == Numerics::kExact;
  Contract(FactorOf(core.vector(op.lhs), op.lhs_axes, skipped_rows),
           FactorOf(core.vector(op.rhs), op.rhs_axes, skipped_columns),
           exact ? MatmulPrecision::kF32 : op.tpu_precision, op.accumulator.has_value(),
           core.threads(), sums.data<Lane>(), [&] { return core.stop_requested(); });
  if (core.stop_requested()) return;
  if (skipped_rows > 0 || skipped_columns > 0) {
    const VectorValue& right = core.vector(op.rhs);
    const int64_t columns = Product(Pick(right.type->shape, op.rhs_axes.free));
    const Lane poison =
        PoisonBits(IsFloat(op.type->element) ? ElementType::kF32 : ElementType::kI32);
    Lane* const end = sums.data<Lane>() + count - skipped_rows * columns;
    for (Lane* row = sums.data<Lane>(); row != end; row += columns)
      std::fill_n(row + columns - skipped_columns, skipped_columns, poison);
    std::fill_n(end, skipped_rows * columns, poison);
  }
  if (sums.data() != vec.data) NarrowInto(vec, sums.data<Lane>());
}

}  // namespace

void Contract(const Factor& lhs, const Factor& rhs, MatmulPrecision precision, bool accumulate,
              int threads, Lane* out, absl::FunctionRef<bool()> should_stop) {
  const Matrices left(lhs);
  const Matrices right(rhs);
  const int64_t m = left.free - lhs.skipped_lines;
  const int64_t n = right.free - rhs.skipped_lines;
  const int64_t batches = left.count();
  if (batches * m * n == 0) return;
  const double work = static_cast<double>(batches * m * n) * static_cast<double>(left.depth);
  const auto multiply = [&](int64_t batch, int64_t row, int64_t rows, int64_t column,
                            int64_t columns) {
    MatrixView transposed = right.At(batch, column);
    std::swap(transposed.row_stride, transposed.column_stride);
    Matmul({.m = rows,
            .n = columns,
            .k = left.depth,
            .lhs = left.At(batch, row),
            .rhs = transposed,
            .out = out + (batch * left.free + row) * right.free + column,
            .out_row_stride = right.free,
            .accumulate = accumulate,
            .precision = precision});
  };
  if (batches == 1 && work <= kLeastWorkPerThread) return multiply(0, 0, m, 0, n);
  threads = static_cast<int>(std::clamp<double>(work / kLeastWorkPerThread, 1, threads));

  // No element's sum depends on how the result is cut. Each piece of rows packs all of `rhs`, but
  // stays in the cache of the thread that the ops around it give those rows to.
  const bool cut_rows = n < threads * kCutGranule || (m >= threads * kCutGranule && m >= n);
  const int64_t length = cut_rows ? m : n;
  // One column costs little to pack again, and smaller pieces even out threads of unequal speed.
  const int64_t most_shares = n == 1 && threads > 1 ? 8 * threads : threads;
  const int64_t shares = batches % threads == 0 || batches > 4 * threads ? 1 : most_shares;
  const double work_per_share = work / static_cast<double>(batches * shares);
  const int64_t wanted = shares * (1 + static_cast<int64_t>(work_per_share / kMostWorkPerTask));
  const int64_t piece = RoundUp(CeilDiv(length, wanted), kCutGranule);
  const int64_t pieces = CeilDiv(length, piece);
  ParallelFor(threads, batches * pieces, [&](int64_t task) {
    if (should_stop()) return;
    const int64_t batch = task / pieces;
    const int64_t first = task % pieces * piece;
    const int64_t count = std::min(piece, length - first);
    cut_rows ? multiply(batch, first, count, 0, n) : multiply(batch, 0, m, first, count);
  });
}

void Contraction::Run(Core& core) const {
  const VectorValue& left = core.vector(lhs);
  const VectorValue& right = core.vector(rhs);
  const VectorValue* start = accumulator ? &core.vector(*accumulator) : nullptr;
  VectorValue& vec = core.vector(result);
  vec.Allocate(*type, left.taints != nullptr || right.taints != nullptr ||
                          (start != nullptr && start->taints != nullptr));
  if (vec.taints == nullptr && !core.tracks_nans()) return Multiply(core, *this, 0, 0);

  const int rank = type->shape.size();
  std::vector terms = {TermsOf(left, lhs_axes, lhs_axes.batch.size(), rank),
                       TermsOf(right, rhs_axes, rank - rhs_axes.free.size(), rank)};
  const LineTaints rows(terms[0]);
  const LineTaints columns(terms[1]);
  // The check for NaNs marks values that are real.
  const bool skips = !core.tracks_nans();
  Multiply(core, *this, skips ? rows.UndefinedAtEnd(lhs_axes) : 0,
           skips ? columns.UndefinedAtEnd(rhs_axes) : 0);
  if (core.stop_requested()) return;
  if (vec.taints != nullptr) {
    columns.AssignTo(vec);
    rows.SpreadTo(vec);
    if (start != nullptr && start->taints != nullptr) {
      SpreadTaints(type->shape, vec.taints, vec.strides, start->taints, start->strides);
    }
    vec.DropTaintsIfDefined();
  }
  if (!core.tracks_nans()) return;
  if (start != nullptr) terms.push_back({*start, type->dense, type->dense});
  FollowNonFinite(core, vec, terms);
}

}  // namespace smalti::interp::ops
