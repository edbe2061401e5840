#include "tests/interp/plan/random_kernel.h"

#include <algorithm>
#include <array>
#include <initializer_list>
#include <random>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/string_view.h"
#include "absl/strings/substitute.h"

namespace smalti::interp {
namespace {

using absl::StrCat;
using absl::Substitute;

// Every value is a square, !v. Every ref holds two of them, one above the other.
constexpr absl::string_view kPrologue = R"(!v = vector<64x64xTYPE>
!mask = vector<64x64xi1>
!ref = !smalti.ref<128x64xTYPE, vmem>
!half = !smalti.ref<64x64xTYPE, vmem>
!done = !smalti.ref<dma_semaphore>
smalti.kernel @random(%i: parallel 8) {
%c0 = arith.constant 0 : i32
%c1 = arith.constant 1 : i32
%c2 = arith.constant 2 : i32
%c8 = arith.constant 8 : i32
%c32 = arith.constant 32 : i32
%c64 = arith.constant 64 : i32
%c72 = arith.constant 72 : i32
%x = smalti.input : tensor<ARRAYxTYPE> -> !ref at { smalti.yield INDEX : i32, i32 }
%out = smalti.output : tensor<ARRAYxTYPE> -> !ref at { smalti.yield INDEX : i32, i32 }
%scratch = smalti.scratch : !ref
%done = smalti.scratch : !done
)";

// The draws are in separate statements, since C++ leaves the order of arguments unspecified.
class Generator {
 public:
  explicit Generator(int seed) : random_(seed) {
    type_ = Pick({"f32", "bf16", "i32", "i8"});
    has_dmas_ = OneIn(2);
  }

  std::string Kernel() {
    // Blocks that lie side by side are not contiguous, and the last of 1016 rows overhang.
    const std::string array = Pick({"1024x64", "1024x64", "128x512", "128x512", "1016x64"});
    text_ = absl::StrReplaceAll(
        kPrologue, {{"ARRAY", array}, {"INDEX", array == "128x512" ? "%c0, %i" : "%i, %c0"}});
    const std::string first = Define("smalti.load %x[%c0, %c0] : !ref -> !v");
    const std::string second = Define("smalti.load %x[%c64, %c0] : !ref -> !v");
    values_ = {first, second};
    const bool carries = OneIn(5);
    if (carries) Line(Substitute("scf.if $0 {", Define("arith.cmpi eq, %i, %c0 : i32")));
    StoreAt(first, "%scratch", "%c0");
    if (!OneIn(6)) StoreAt(second, "%scratch", "%c64");
    if (carries) Line("}");
    StoreAt(second, "%out", "%c0");
    if (!OneIn(10)) StoreAt(first, "%out", "%c64");
    StoreAt(Statements(24), "%out", "%c0");
    const std::string kept = Define("smalti.load %scratch[%c0, %c0] : !ref -> !v");
    const std::string old = Define("smalti.load %out[%c64, %c0] : !ref -> !v");
    StoreAt(Binary(is_float() ? "addf" : "addi", old, kept), "%out", "%c64");
    return absl::StrReplaceAll(text_ + "}\n", {{"TYPE", type_}});
  }

 private:
  bool is_float() const { return type_ == "f32" || type_ == "bf16"; }
  int Below(size_t limit) { return static_cast<int>(random_() % limit); }
  bool OneIn(int count) { return Below(count) == 0; }
  std::string Pick(std::initializer_list<absl::string_view> choices) {
    return std::string(choices.begin()[Below(choices.size())]);
  }
  std::string Value() { return values_.rbegin()[Below(std::min<size_t>(values_.size(), 5))]; }
  std::string NewName() { return StrCat("%v", names_++); }
  void Line(absl::string_view line) { absl::StrAppend(&text_, line, "\n"); }
  std::string Define(absl::string_view op) {
    std::string name = NewName();
    Line(StrCat(name, " = ", op));
    return name;
  }
  std::string Binary(absl::string_view op, absl::string_view a, absl::string_view b) {
    return Define(Substitute("arith.$0 $1, $2 : !v", op, a, b));
  }
  void StoreAt(absl::string_view value, absl::string_view ref, absl::string_view row) {
    Line(Substitute("smalti.store $0, $1[$2, %c0] : !v -> !ref", value, ref, row));
  }

  std::string Row() {
    if (OneIn(150)) return "%c72";  // Out of bounds.
    if (OneIn(3)) return Define(Substitute("arith.muli $0, %c8 : i32", counter_));
    return Pick({"%c0", "%c0", "%c32", "%c64"});
  }

  std::string Mask() {
    if (OneIn(3)) {
      const std::string is_early = Define("arith.cmpi slt, %i, %c2 : i32");
      return Define(Substitute("vector.broadcast $0 : i1 to !mask", is_early));
    }
    if (OneIn(2)) {
      const std::string a = Value();
      const std::string b = Value();
      return Define(
          Substitute("arith.$0, $1, $2 : !v", is_float() ? "cmpf ogt" : "cmpi sgt", a, b));
    }
    const std::string index =
        Define(Substitute("smalti.iota axis $0 : vector<64x64xi32>", Below(2)));
    const std::string limit =
        Define(Substitute("arith.constant dense<$0> : vector<64x64xi32>", 8 * Below(9)));
    return Define(Substitute("arith.cmpi slt, $0, $1 : vector<64x64xi32>", index, limit));
  }

  std::string Select(absl::string_view mask, absl::string_view a, absl::string_view b) {
    return Define(Substitute("arith.select $0, $1, $2 : !mask, !v", mask, a, b));
  }

  std::string Load() {
    const std::string ref = Pick({"%x", "%out", "%scratch"});
    if (OneIn(5))
      return Define(Substitute("smalti.load $0[%c1, %c0] strides [2, 1] : !ref -> !v", ref));
    const std::string row = Row();
    if (!OneIn(5)) return Define(Substitute("smalti.load $0[$1, %c0] : !ref -> !v", ref, row));
    const std::string mask = Mask();
    const std::string some =
        Define(Substitute("smalti.load $0[$1, %c0] mask $2 : !ref -> !v", ref, row, mask));
    return OneIn(8) ? some : Select(mask, some, Value());
  }

  void Store() {
    const std::string value = Value();
    const std::string ref = Pick({"%out", "%scratch"});
    if (OneIn(6))
      return Line(
          Substitute("smalti.store $0, $1[%c0, %c0] strides [2, 1] : !v -> !ref", value, ref));
    const std::string row = Row();
    if (!OneIn(4)) return StoreAt(value, ref, row);
    Line(Substitute("smalti.store $0, $1[$2, %c0] mask $3 : !v -> !ref", value, ref, row, Mask()));
  }

  void Copy() {
    const auto half_of = [&](absl::string_view ref) {
      return Define(Substitute("smalti.slice $0[$1, %c0] : !ref -> !half", ref, Row()));
    };
    const bool to_scratch = OneIn(2);
    const std::string source = half_of(to_scratch ? "%out" : "%scratch");
    const std::string target = half_of(to_scratch ? "%scratch" : "%out");
    const std::string ends =
        Substitute("source($0 : !half) target($1 : !half, %done : !done)", source, target);
    Line(StrCat("smalti.dma_start ", ends));
    values_.push_back(Compute());
    Line(StrCat("smalti.dma_wait ", ends, " on target"));
  }

  std::string Matmul(absl::string_view a, absl::string_view b) {
    const std::string sums = is_float() ? "vector<64x64xf32>" : "vector<64x64xi32>";
    const std::string zeros =
        Define(Substitute("arith.constant dense<$0> : $1", is_float() ? "0.0" : "0", sums));
    std::array<std::string, 2> factors = {std::string(a), std::string(b)};
    std::array<std::string, 2> types = {"!v", "!v"};
    for (int i = Below(3); i < 2 && type_ == "bf16"; ++i) {
      factors[i] = Define(Substitute("arith.extf $0 : !v to $1", factors[i], sums));
      types[i] = sums;
    }
    std::string product =
        Define(Substitute("smalti.matmul $0, $1, $2 contract [1] x [$3] : $4, $5 -> $6", factors[0],
                          factors[1], zeros, Below(2), types[0], types[1], sums));
    if (is_float()) product = Define(Substitute("math.tanh $0 : $1", product, sums));
    if (type_ == "f32" || type_ == "i32") return product;
    return Define(
        Substitute("arith.$0 $1 : $2 to !v", is_float() ? "truncf" : "trunci", product, sums));
  }

  std::string Compute() {
    const std::string a = Value();
    const std::string b = Value();
    if (OneIn(6)) return Select(Mask(), a, b);
    if (OneIn(8) && type_ != "i32") return Matmul(a, b);
    if (OneIn(6)) {
      const std::string splat =
          Define(Substitute("arith.constant dense<$0> : !v", is_float() ? "0.75" : "15"));
      return Binary(is_float() ? "mulf" : "andi", a, splat);
    }
    return Binary(is_float() ? Pick({"addf", "subf", "mulf", "minimumf", "maximumf"})
                             : Pick({"addi", "subi", "muli", "minsi", "andi", "ori", "xori"}),
                  a, b);
  }

  std::string Slice(absl::string_view value, int row, int column, int rows, int columns) {
    return Define(
        Substitute("vector.extract_strided_slice $0 {offsets = [$1, $2], sizes = [$3, $4], "
                   "strides = [1, 1]} : !v to vector<$3x$4xTYPE>",
                   value, row, column, rows, columns));
  }

  std::string Reduce(absl::string_view value) {
    const int axis = Below(2);
    const std::string kind = Pick({"add", is_float() ? "maximumf" : "maxsi"});
    const std::string start =
        Define(Substitute("arith.constant dense<$0> : vector<64xTYPE>", is_float() ? "0.0" : "0"));
    const std::string totals =
        Define(Substitute("vector.multi_reduction <$0>, $1, $2 [$3] : !v to vector<64xTYPE>", kind,
                          value, start, axis));
    return Define(Substitute("vector.broadcast $0 : vector<64xTYPE> to !v", totals));
  }

  std::string Rearrange() {
    const std::string a = Value();
    const int at = Below(64);
    switch (Below(7)) {
      case 0:
        return Define(Substitute("vector.transpose $0, [1, 0] : !v to !v", a));
      case 1:
        return Define(
            Substitute("vector.broadcast $0 : vector<1x64xTYPE> to !v", Slice(a, at, 0, 1, 64)));
      case 2:
        return Define(
            Substitute("vector.broadcast $0 : vector<64x1xTYPE> to !v", Slice(a, 0, at, 64, 1)));
      case 3: {
        const std::string top = Slice(a, 32, 0, 32, 64);
        return Define(Substitute(
            "smalti.concatenate $0, $1 axis 0 : vector<32x64xTYPE>, vector<32x64xTYPE> -> !v", top,
            Slice(Value(), 0, 0, 32, 64)));
      }
      case 4:
        return Define(Substitute("smalti.rotate $0 by $1 axis $2 : !v", a, counter_, at % 2));
      case 5: {
        const std::string cut =
            Define(Substitute("vector.shape_cast $0 : !v to vector<4x16x64xTYPE>", a));
        const std::string swapped = Define(Substitute(
            "vector.transpose $0, [1, 0, 2] : vector<4x16x64xTYPE> to vector<16x4x64xTYPE>", cut));
        return Define(Substitute("vector.shape_cast $0 : vector<16x4x64xTYPE> to !v", swapped));
      }
      default:
        return Reduce(a);
    }
  }

  // The statements of a region, whose values then go out of scope.
  std::string Region(std::string counter, std::initializer_list<std::string> arguments) {
    const size_t outer = values_.size();
    values_.insert(values_.end(), arguments);
    std::swap(counter_, counter);
    ++depth_;
    std::string result = Statements(4);
    --depth_;
    counter_ = std::move(counter);
    values_.resize(outer);
    return result;
  }

  std::string Branch() {
    const std::string condition = Define(Substitute("arith.cmpi eq, $0, %c1 : i32", counter_));
    std::string result = Define(Substitute("scf.if $0 -> !v {", condition));
    Line(Substitute("scf.yield $0 : !v\n} else {", Region(counter_, {})));
    Line(Substitute("scf.yield $0 : !v\n}", Region(counter_, {})));
    return result;
  }

  // Its two carried values change places.
  std::string Loop() {
    const std::string name = NewName();
    const std::string first = Value();
    const std::string second = Value();
    Line(
        Substitute("$0:2 = scf.for $0_k = %c0 to %c2 step %c1 iter_args($0_a = $1, $0_b = $2) "
                   "-> (!v, !v) : i32 {",
                   name, first, second));
    Line(Substitute("scf.yield $0_b, $1 : !v, !v\n}", name,
                    Region(name + "_k", {name + "_a", name + "_b"})));
    values_.push_back(name + "#0");
    return name + "#1";
  }

  // Gives a value that depends on the last ones.
  std::string Statements(int count) {
    for (int i = 0; i < count; ++i) {
      const int kind = Below(12);
      if (kind < 2) {
        Store();
      } else if (kind == 2 && has_dmas_) {
        Copy();
      } else if (kind == 3 && depth_ < 2) {
        values_.push_back(OneIn(2) ? Branch() : Loop());
      } else {
        values_.push_back(kind < 6 ? Load() : kind < 8 ? Rearrange() : Compute());
      }
    }
    const std::string a = Value();
    const std::string most = Binary(is_float() ? "maximumf" : "maxsi", a, Value());
    return Binary(is_float() ? "subf" : "subi", most, values_.back());
  }

  std::mt19937 random_;
  std::string type_;
  bool has_dmas_ = false;
  std::string text_;
  std::vector<std::string> values_;
  std::string counter_ = "%i";  // Of the innermost loop.
  int names_ = 0;
  int depth_ = 0;
};

}  // namespace

std::string RandomKernel(int seed) { return Generator(seed).Kernel(); }

}  // namespace smalti::interp
