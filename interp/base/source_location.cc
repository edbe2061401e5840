#include "interp/base/source_location.h"

#include <filesystem>
#include <fstream>
#include <map>
#include <memory>
#include <mutex>
#include <sstream>

#include "absl/strings/numbers.h"

namespace smalti::interp {

namespace {

struct Sources {
  std::mutex mutex;
  std::map<std::string, std::string> texts;
};

Sources& RegisteredSources() {
  static Sources& sources = *new Sources;
  return sources;
}

std::unique_ptr<std::istream> Open(const std::string& file) {
  Sources& sources = RegisteredSources();
  const std::scoped_lock lock(sources.mutex);
  if (const auto found = sources.texts.find(file); found != sources.texts.end())
    return std::make_unique<std::istringstream>(found->second);
  std::error_code error;
  if (!std::filesystem::is_regular_file(file, error)) return nullptr;
  return std::make_unique<std::ifstream>(file);
}

}  // namespace

void RegisterSource(const std::string& file, std::string text) {
  Sources& sources = RegisteredSources();
  const std::scoped_lock lock(sources.mutex);
  sources.texts[file] = std::move(text);
}

std::optional<LinePattern> LinePattern::Parse(std::string_view text) {
  const size_t colon = text.rfind(':');
  if (colon == 0 || colon == std::string_view::npos) return std::nullopt;
  LinePattern pattern{.file = std::filesystem::path(text.substr(0, colon)).lexically_normal()};
  if (!absl::SimpleAtoi(std::string(text.substr(colon + 1)), &pattern.line) || pattern.line < 1)
    return std::nullopt;
  return pattern;
}

bool LinePattern::Matches(const SourceLocation& location) const {
  if (location.line != line) return false;
  std::error_code error;
  return location.file == file || location.file.ends_with("/" + file) ||
         std::filesystem::equivalent(file, location.file, error);
}

std::optional<std::string> SourceLine(const std::string& file, int line) {
  const std::unique_ptr<std::istream> stream = Open(file);
  if (line < 1 || stream == nullptr) return std::nullopt;
  std::string text;
  for (int number = 1; number <= line; ++number) {
    if (!std::getline(*stream, text)) return std::nullopt;
  }
  if (line == 1 && text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  if (text.ends_with('\r')) text.pop_back();
  return text;
}

}  // namespace smalti::interp
