#include <random>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/string_view.h"
#include "absl/strings/substitute.h"
#include "tests/interp/plan/random_kernel.h"

namespace smalti::interp {
namespace {

using absl::StrCat;
using absl::Substitute;

// Gives `%moved$0` from `%in$0`, by ops that keep the columns in place.
std::string MovedRows(int kind, int i) {
  constexpr const char* kRows = R"(
%low$0 = vector.extract_strided_slice %in$0 {offsets = [0, 0], sizes = [1, 8], strides = [1, 1]} : !v to vector<1x8xi32>
%high$0 = vector.extract_strided_slice %in$0 {offsets = [1, 0], sizes = [1, 8], strides = [1, 1]} : !v to vector<1x8xi32>
)";
  if (kind == 0) {
    return Substitute(StrCat(kRows,
                             "%moved$0 = smalti.concatenate %high$0, %low$0 axis 0 : "
                             "vector<1x8xi32>, vector<1x8xi32> -> !v\n"),
                      i);
  }
  if (kind == 1)
    return Substitute(
        StrCat(kRows, "%moved$0 = vector.broadcast %high$0 : vector<1x8xi32> to !v\n"), i);
  return Substitute(R"(%parts$0 = smalti.bitcast %in$0 : !v -> vector<4x8xi16>
%middle$0 = vector.extract_strided_slice %parts$0 {offsets = [1, 0], sizes = [2, 8], strides = [1, 1]} : vector<4x8xi16> to vector<2x8xi16>
%moved$0 = arith.extsi %middle$0 : vector<2x8xi16> to !v
)",
                    i);
}

// An access of `%v$1`, or into `%in$0`, to halves of the words of a ref.
std::string AccessToHalves(bool stores, int i, absl::string_view ref, absl::string_view index) {
  constexpr const char* kView = "%view$0 = smalti.ref_bitcast $2 : !ref -> !halves\n";
  return Substitute(
      StrCat(kView, stores ? "%cut$0 = arith.trunci %v$1 : !v to !narrow\nsmalti.store %cut$0, "
                             "%view$0[$3] : !narrow -> !halves\n"
                           : "%cut$0 = smalti.load %view$0[$3] : !halves -> !narrow\n%in$0 = "
                             "arith.extsi %cut$0 : !narrow to !v\n"),
      i, i - 1, ref, index);
}

constexpr const char* kLoopPrologue = R"(!v = vector<$0x8xi32>
!narrow = vector<$0x8xi16>
!ref = !smalti.ref<48x320xi32, vmem>
!halves = !smalti.ref<96x320xi16, vmem>
smalti.kernel @loop() {
%true = arith.constant true
%c0 = arith.constant 0 : i32
%c1 = arith.constant 1 : i32
%c2 = arith.constant 2 : i32
%c31 = arith.constant 31 : i32
%c40 = arith.constant 40 : i32
%trips = arith.constant $1 : i32
%size = arith.constant $2 : i32
%x = smalti.input $4 : tensor<48x320xi32> -> !ref
%out = smalti.output $5 : tensor<48x320xi32> -> !ref
%scratch = smalti.scratch : !ref
%all = smalti.load %x[%c0, %c0] : !ref -> vector<48x320xi32>
smalti.store %all, %out[%c0, %c0] : vector<48x320xi32> -> !ref
%word = vector.extract %all[0, 0] : i32 from vector<48x320xi32>
%some = arith.andi %word, %c31 : i32
%few = arith.andi %word, %c1 : i32
%start = smalti.iota axis $3 : !v
)";

class LoopGenerator {
 public:
  LoopGenerator(int seed, LoopKind kind) : random_(seed), kind_(kind) {}

  std::string Kernel() {
    const int trips = 2 + Below(6);
    const bool is_aliased = Below(4) == 0;  // Then two refs are one buffer.
    std::string text =
        Substitute(kLoopPrologue, rows(), trips, size_, Below(2), is_aliased ? "{resident}" : "",
                   is_aliased ? "{resident, aliases = 0}" : "");
    const std::string body = Body();
    switch (kind_) {
      case LoopKind::kCounted:
        text += Loop("%c0", "%trips", "%c0", body);
        break;
      case LoopKind::kUnknownBounds:
        text += Loop("%few", "%some", "%c0", body);
        break;
      case LoopKind::kUnrolled:
        text += Unrolled(trips, Below(2) == 0 ? "%c0" : "%few", body);
        break;
      case LoopKind::kPartlyUnrolled:
        text += StrCat(
            "scf.for %j = %c0 to %c2 step %c1 : i32 {\n%first = arith.muli %j, %trips : i32\n",
            Unrolled(trips, "%first", body), "}\n");
        break;
      case LoopKind::kNested:
        text += Substitute(R"(scf.for %j = %c0 to %c2 step %c1 : i32 {
%width = arith.constant $0 : i32
%side = arith.muli %j, %width : i32
$1}
)",
                           by_rows_ ? 8 : 2, Loop("%c0", "%trips", "%side", body));
        break;
      case LoopKind::kReducing:
        text += Substitute(
            R"(%total = scf.for %i = %c0 to $0 step %c1 iter_args(%sum = %start) -> !v : i32 {
$1%next = arith.$2 %sum, %v8 : !v
scf.yield %next : !v
}
smalti.store %total, %out[%c40, %c0] : !v -> !ref
)",
            Below(2) == 0 ? "%trips" : "%some", Substitute(body, "%c0"),
            Below(2) == 0 ? "addi" : "maxsi");
    }
    return text + "}\n";
  }

 private:
  int Below(int limit) { return static_cast<int>(random_() % limit); }
  int rows() const { return by_rows_ ? size_ : 2; }

  static std::string Loop(const char* from, const char* to, const char* side,
                          const std::string& body) {
    return Substitute("scf.for %i = $0 to $1 step %c1 : i32 {\n$2}\n", from, to,
                      Substitute(body, side));
  }

  // The branches only keep the copies' names apart. Each copy has the same source lines.
  std::string Unrolled(int trips, const char* first, const std::string& body) const {
    std::string text = Substitute("%base = arith.muli $0, %size : i32\n", first);
    for (int trip = 0; trip < trips; ++trip) {
      text += Substitute(R"(scf.if %true {
%offset = arith.constant $0 : i32
%at = arith.addi %base, %offset : i32
)",
                         trip * size_);
      int number = 0;
      for (const absl::string_view line :
           absl::StrSplit(Substitute(body, "%c0"), '\n', absl::SkipEmpty())) {
        if (++number > 1) text += Substitute("$0 loc(\"loop.py\":$1:1)\n", line, number);
      }
      text += "}\n";
    }
    return text;
  }

  // It starts by defining %at. `$0` stands for an offset across the loop's axis.
  std::string Body() {
    std::string text = "%at = arith.muli %i, %size : i32\n";
    text +=
        Substitute("%counter = vector.broadcast $0 : i32 to !v\n", Below(3) == 0 ? "%at" : "%c1");
    text += "%v0 = arith.addi %start, %counter : !v\n";
    for (int i = 1; i <= 8; ++i) text += Statement(i);
    return text;
  }

  std::string Statement(int i) {
    const bool stores = i == 8 || Below(3) == 0;
    const int shift = Below(5) == 0 ? Below(3) * size_ + Below(4) / 3 : 0;
    const int across = Below(40) == 0 ? 400 : Below(3) * (by_rows_ ? 16 : 4);
    std::string text = Substitute(R"(%shift$0 = arith.constant $1 : i32
%gap$0 = arith.constant $2 : i32
%along$0 = arith.addi $3, %shift$0 : i32
%across$0 = arith.addi $4, %gap$0 : i32
)",
                                  i, shift, across, !stores && Below(5) == 0 ? "%c0" : "%at",
                                  !stores && Below(5) == 0 ? "%c0" : "$0");
    const std::string index =
        Substitute(by_rows_ ? "%along$0, %across$0" : "%across$0, %along$0", i);
    const char* ref = Below(6) == 0 ? "%scratch" : stores || Below(2) == 0 ? "%out" : "%x";
    if (Below(6) == 0) {
      text += AccessToHalves(stores, i, ref, index);
    } else {
      text += Substitute(stores ? "smalti.store %v$1, $2[$3] : !v -> !ref\n"
                                : "%in$0 = smalti.load $2[$3] : !ref -> !v\n",
                         i, i - 1, ref, index);
    }
    const bool moves = !stores && !by_rows_ && kind_ != LoopKind::kNested && Below(2) == 0;
    if (moves) text += MovedRows(Below(3), i);
    return text + (stores ? Substitute("%v$0 = arith.muli %v$1, %v$1 : !v\n", i, i - 1)
                          : Substitute("%v$0 = arith.subi %$2$0, %v$1 : !v\n", i, i - 1,
                                       moves ? "moved" : "in"));
  }

  std::mt19937 random_;
  LoopKind kind_;
  bool by_rows_ = Below(2) == 0;
  int size_ = by_rows_ ? 1 + Below(2) : 8;
};

}  // namespace

std::string RandomLoop(int seed, LoopKind kind) { return LoopGenerator(seed, kind).Kernel(); }

}  // namespace smalti::interp
