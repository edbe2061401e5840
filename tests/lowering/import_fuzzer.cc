// Feeds text to the importer, or to the exporter if it has no Mosaic in it. Whatever one accepts
// must survive the trip through the other. CMakeLists.txt says how to run it.
#include <cstdlib>
#include <cstring>
#include <iostream>
#include <random>
#include <vector>

#include "lowering/listing.h"

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t capacity);

namespace smalti {
namespace {

template <typename T>
T require(std::variant<T, SourceError> result) {
  if (auto* value = std::get_if<T>(&result)) return std::move(*value);
  std::cerr << std::get<SourceError>(result).message << '\n';
  std::abort();
}

void run(std::string_view text) {
  std::variant<MosaicKernel, SourceError> exported;
  if (text.find("stable_mosaic") != std::string_view::npos) {
    const auto imported = importListing(text, ModuleFormat::kText);
    if (std::holds_alternative<SourceError>(imported)) return;
    exported = require(exportMosaic(std::get<std::string>(imported), "imported"));
  } else if (!text.starts_with("ML\xEFR")) {
    exported = exportMosaic(text, "input", {.version = text.size() % 2 == 0 ? 11 : 20});
    if (std::holds_alternative<SourceError>(exported)) return;
  } else {
    return;
  }
  const std::string listing = require(makeListing(std::get<MosaicKernel>(exported), true));
  require(importListing(listing, ModuleFormat::kBytecode));
}

// Names, numbers or lines of the text.
std::vector<std::string_view> pieces(std::string_view text, std::string_view separators) {
  std::vector<std::string_view> found;
  for (size_t start = text.find_first_not_of(separators); start != std::string_view::npos;) {
    const size_t end = text.find_first_of(separators, start);
    found.push_back(text.substr(start, end - start));
    start = text.find_first_not_of(separators, end);
  }
  return found;
}

// Random bytes seldom get past the parser, so this puts one piece of the text in another's place.
std::string swapPieces(std::string_view text, std::minstd_rand& random) {
  constexpr std::string_view kEdges[] = {"", "0", "1", "-1", "2147483648", "9223372036854775807"};
  constexpr std::string_view kSeparators[] = {"\n", " \n,()[]{}<>\"",
                                              " \n,()[]{}<>\"x:", ",{}()\n"};
  const auto all = pieces(text, kSeparators[random() % std::size(kSeparators)]);
  if (all.empty()) return std::string(text);
  const std::string_view victim = all[random() % all.size()];
  std::string_view donor = kEdges[random() % std::size(kEdges)];
  // One that starts alike is likely to be of the same kind.
  for (auto tries = random() % 4 * 10; tries > 0; --tries) {
    donor = all[random() % all.size()];
    if (donor != victim && donor.front() == victim.front()) break;
  }
  return std::string(text).replace(victim.data() - text.data(), victim.size(), donor);
}

}  // namespace
}  // namespace smalti

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  smalti::run({reinterpret_cast<const char*>(data), size});
  return 0;
}

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t capacity,
                                          unsigned seed) {
  std::minstd_rand random(seed);
  if (random() % 8 == 0) return LLVMFuzzerMutate(data, size, capacity);
  const std::string text = smalti::swapPieces({reinterpret_cast<const char*>(data), size}, random);
  return text.copy(reinterpret_cast<char*>(data), capacity);
}
