#include "interp/diagnostics/finding.h"

#include <algorithm>
#include <filesystem>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace smalti::interp {

namespace {

// Names, messages and source lines are the user's text, and must not steer the terminal.
std::string Printable(std::string text) {
  std::ranges::replace_if(
      text, [](unsigned char c) { return (c < ' ' && c != '\n') || c == 0x7F; }, ' ');
  return text;
}

// Relative to the working directory, for a file under it.
std::string ShortPath(const std::string& file) {
  std::error_code error;
  const std::string here = std::filesystem::current_path(error).string() + "/";
  return !error && here.size() > 2 && file.starts_with(here) ? file.substr(here.size()) : file;
}

// Columns count bytes, but a terminal gives one cell to all the bytes of a character.
size_t Cells(std::string_view text) {
  return std::ranges::count_if(text, [](unsigned char c) { return (c & 0xC0) != 0x80; });
}

class Page {
 public:
  explicit Page(bool color) : color_(color) {}

  void Add(const std::string& text) { text_ += Printable(text); }
  void Add(const char* style, const std::string& text) {
    if (color_) absl::StrAppend(&text_, "\x1b[", style, "m");
    Add(text);
    if (color_) text_ += "\x1b[0m";
  }
  std::string Take() { return std::move(text_); }

 private:
  bool color_;
  std::string text_;
};

constexpr const char* kBold = "1";
constexpr const char* kRed = "1;31";
constexpr const char* kYellow = "1;33";
constexpr const char* kBlue = "1;34";

void AddExcerpt(Page& page, const SourceLocation& at, const char* style) {
  const std::optional<std::string> line = SourceLine(at.file, at.line);
  if (!line) return;
  const std::string number = absl::StrFormat("%4d", at.line);
  page.Add(kBlue, absl::StrCat("\n", number, " | "));
  page.Add(*line);
  if (at.column < 1 || at.column > std::ssize(*line)) return;
  const std::string_view text = *line;
  const size_t length = at.end_column > at.column ? at.end_column - at.column : text.size();
  page.Add(kBlue, absl::StrCat("\n", std::string(number.size(), ' '), " | "));
  page.Add(std::string(Cells(text.substr(0, at.column - 1)), ' '));
  page.Add(style, std::string(Cells(text.substr(at.column - 1, length)), '^'));
}

void ShowLabel(Page& page, const Label& label, const char* style) {
  const SourceLocation& at = label.location;
  page.Add(kBold, absl::StrCat(ShortPath(at.file), ":", at.line,
                               at.column > 0 ? absl::StrCat(":", at.column) : "", ":"));
  page.Add(" " + label.text);
  AddExcerpt(page, at, style);
}

}  // namespace

std::string Render(const Finding& finding, bool color) {
  const bool error = finding.severity == Severity::kError;
  const char* style = error ? kRed : kYellow;
  Page page(color);
  page.Add(style,
           absl::StrCat(error ? "error[" : "warning[", std::string(NameOf(finding.kind)), "]"));
  page.Add(kBold, ": " + finding.message);
  for (const std::string& line : finding.context) page.Add("\n  " + line);
  for (const Label& label : finding.labels) {
    page.Add("\n");
    ShowLabel(page, label, style);
  }
  for (const std::string& note : finding.notes) {
    page.Add(kBold, "\nnote:");
    page.Add(" " + note);
  }
  if (!finding.help.empty()) {
    page.Add(kBold, "\nhelp:");
    page.Add(" " + finding.help);
  }
  return page.Take();
}

std::string Render(const Label& label, bool color) {
  Page page(color);
  ShowLabel(page, label, kRed);
  return page.Take();
}

void DropUndefinedWarnings(std::vector<Finding>& findings) {
  std::erase_if(findings, [](const Finding& finding) {
    return finding.kind == FindingKind::kUninitialized && finding.severity == Severity::kWarning;
  });
}

Finding WordOutOfMemory(std::string kernel) {
  return {.kernel = std::move(kernel),
          .message = "Smalti cannot run a kernel that needs more memory than this machine gives",
          .help = "use smaller arrays, or a machine with more memory"};
}

}  // namespace smalti::interp
