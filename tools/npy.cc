#include "tools/npy.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "interp/base/dims.h"
#include "interp/machine/wording.h"
#include "interp/memory/packing.h"
#include "interp/memory/strided.h"

namespace smalti::interp {

namespace {

static_assert(std::endian::native == std::endian::little);

constexpr absl::string_view kMagic = "\x93NUMPY";

struct Header {
  std::string descr;
  bool fortran_order = false;
  std::vector<int64_t> shape;
};

// What follows `'key':` in the header's dictionary.
absl::string_view ValueOf(absl::string_view header, absl::string_view key) {
  size_t at = header.find(absl::StrCat("'", key, "'"));
  if (at == absl::string_view::npos) at = header.find(absl::StrCat("\"", key, "\""));
  if (at == absl::string_view::npos) return {};
  absl::string_view rest = absl::StripLeadingAsciiWhitespace(header.substr(at + key.size() + 2));
  return absl::ConsumePrefix(&rest, ":") ? absl::StripLeadingAsciiWhitespace(rest) : "";
}

std::optional<absl::string_view> Enclosed(absl::string_view text, char open, char close) {
  const size_t end =
      text.empty() || text[0] != open ? absl::string_view::npos : text.find(close, 1);
  return end == absl::string_view::npos ? std::nullopt : std::optional(text.substr(1, end - 1));
}

absl::StatusOr<Header> ParseHeader(absl::string_view text) {
  auto descr = Enclosed(ValueOf(text, "descr"), '\'', '\'');
  if (!descr) descr = Enclosed(ValueOf(text, "descr"), '"', '"');
  if (!descr || !std::ranges::all_of(*descr, absl::ascii_isgraph)) {
    return absl::InvalidArgumentError("its header gives no plain element type");
  }
  const absl::string_view order = ValueOf(text, "fortran_order");
  Header header{
      .descr = std::string(*descr), .fortran_order = absl::StartsWith(order, "True"), .shape = {}};
  if (!header.fortran_order && !absl::StartsWith(order, "False")) {
    return absl::InvalidArgumentError("its header gives no axis order");
  }
  const auto shape = Enclosed(ValueOf(text, "shape"), '(', ')');
  if (!shape) return absl::InvalidArgumentError("its header gives no shape");
  for (const absl::string_view size : absl::StrSplit(*shape, ',', absl::SkipWhitespace())) {
    if (!absl::SimpleAtoi(size, &header.shape.emplace_back())) {
      return absl::InvalidArgumentError("its header's shape is not a tuple of integers");
    }
  }
  return header;
}

// Leaves the elements in `file`.
absl::StatusOr<Header> TakeHeader(absl::string_view& file) {
  absl::Status cut_short = absl::InvalidArgumentError("it ends inside its header");
  if (!absl::ConsumePrefix(&file, kMagic))
    return absl::InvalidArgumentError("it is not a .npy file");
  if (file.size() < 6) return cut_short;
  const int version = static_cast<unsigned char>(file[0]);
  if (version < 1 || version > 3) {
    return absl::InvalidArgumentError(
        absl::StrCat("its format version is ", version, ", not 1, 2 or 3"));
  }
  const size_t length_bytes = version == 1 ? 2 : 4;
  uint32_t length = 0;
  std::memcpy(&length, file.data() + 2, length_bytes);
  file.remove_prefix(2 + length_bytes);
  if (file.size() < length) return cut_short;
  const absl::string_view text = file.substr(0, length);
  file.remove_prefix(length);
  return ParseHeader(text);
}

// NumPy's letter for the type.
char KindOf(ElementType type) {
  if (type == ElementType::kF32 || type == ElementType::kF16) return 'f';
  return IsFloat(type) || BitsOf(type) < 8 ? 'V' : 'i';
}

std::string DescrOf(ElementType type) {
  return absl::StrCat(StoredBytes(type) == 1 ? "|" : "<", std::string(1, KindOf(type)),
                      StoredBytes(type));
}

bool Matches(absl::string_view descr, ElementType type) {
  if (descr.size() != 3 || !absl::StrContains("<>|=", descr[0]) ||
      descr[2] != '0' + StoredBytes(type))
    return false;
  // ml_dtypes calls float8_e5m2 a float, and its other types raw.
  return descr[1] == KindOf(type) || (descr[1] == 'u' && KindOf(type) == 'i') ||
         (descr[1] == 'f' && type == ElementType::kF8E5M2);
}

int64_t CountOf(const ArraySpec& spec) { return Product(Dims(spec.shape)); }

}  // namespace

std::vector<std::byte> MakeArray(const ArraySpec& spec) {
  return std::vector<std::byte>(CountOf(spec) * StoredBytes(spec.type));
}

absl::StatusOr<std::vector<std::byte>> ReadNpy(std::string_view file, const ArraySpec& wanted) {
  absl::string_view elements(file.data(), file.size());
  const absl::StatusOr<Header> header = TakeHeader(elements);
  if (!header.ok()) return header.status();
  const Dims shape(wanted.shape);
  if (!Matches(header->descr, wanted.type)) {
    return absl::InvalidArgumentError(
        absl::StrCat("it holds '", header->descr, "', but `", wanted.name, "` is ",
                     NameOf(wanted.type), ", which NumPy saves as '", DescrOf(wanted.type), "'"));
  }
  if (header->shape != wanted.shape) {
    return absl::InvalidArgumentError(
        absl::StrCat("its shape is [", absl::StrJoin(header->shape, ", "), "], but `", wanted.name,
                     "` has [", absl::StrJoin(shape, ", "), "]"));
  }
  const int bytes = StoredBytes(wanted.type);
  if (std::ssize(elements) != Product(shape) * bytes) {
    return absl::InvalidArgumentError(absl::StrCat("it has ", elements.size(),
                                                   " bytes of data, but its shape needs ",
                                                   Product(shape) * bytes));
  }

  std::vector<std::byte> array = MakeArray(wanted);
  std::copy_n(reinterpret_cast<const std::byte*>(elements.data()), array.size(), array.begin());
  if (header->descr[0] == '>') {
    for (auto element = array.begin(); element != array.end(); element += bytes)
      std::reverse(element, element + bytes);
  }
  if (header->fortran_order) {
    Dims strides = shape;
    for (int axis = 0; axis < shape.size(); ++axis)
      strides[axis] = axis == 0 ? 1 : strides[axis - 1] * shape[axis - 1];
    const std::vector<std::byte> by_columns = array;
    CopyStrided(bytes, shape, array.data(), DenseStrides(shape), by_columns.data(), strides);
  }
  if (IsPacked(wanted.type))
    Pack(BitsOf(wanted.type), array.data(), std::vector(array).data(), Product(shape));
  return array;
}

std::string WriteNpy(const ArraySpec& spec, const std::byte* array) {
  constexpr size_t kAlignment = 64;
  const size_t before_header = kMagic.size() + 4;
  std::string header =
      absl::StrCat("{'descr': '", DescrOf(spec.type),
                   "', 'fortran_order': False, 'shape': ", Tuple(Dims(spec.shape)), ", }");
  header.append(kAlignment - 1 - (before_header + header.size()) % kAlignment, ' ').push_back('\n');
  std::string file(kMagic);
  file += {1, 0, static_cast<char>(header.size() & 0xFF), static_cast<char>(header.size() >> 8)};
  file += header;

  const size_t start = file.size();
  file.resize(start + CountOf(spec) * StoredBytes(spec.type));
  auto* elements = reinterpret_cast<std::byte*>(file.data() + start);
  if (IsPacked(spec.type)) {
    Unpack(BitsOf(spec.type), elements, array, CountOf(spec));
  } else {
    std::copy_n(array, file.size() - start, elements);
  }
  return file;
}

}  // namespace smalti::interp
