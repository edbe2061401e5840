#include "python/native/process/run_settings.h"

#include <algorithm>
#include <atomic>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "interp/diagnostics/acceptance.h"

namespace smalti::python {

namespace {

std::atomic<int> usable_cores = 1;

template <typename Item>
absl::Status ParseLines(std::string_view text, absl::StatusOr<Item> (*parse)(std::string_view),
                        std::vector<Item>& items) {
  for (const auto line : absl::StrSplit(std::string(text), '\n', absl::SkipEmpty())) {
    absl::StatusOr<Item> item = parse({line.data(), line.size()});
    if (!item.ok()) return item.status();
    items.push_back(*std::move(item));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<interp::Breakpoint> ParseBreakpoint(std::string_view text) {
  const auto refuse = [&] {
    return absl::InvalidArgumentError(
        absl::StrCat("cannot break at '", std::string(text),
                     "': write FILE:LINE or `error`, with @i,j after it for one grid point"));
  };
  const size_t colon = text.rfind(':');
  const size_t at = text.find('@', colon == std::string_view::npos ? 0 : colon);
  const std::string place(text.substr(0, at));
  interp::Breakpoint breakpoint{
      .line = interp::LinePattern::Parse(place), .grid_point = {}, .text = std::string(text)};
  if (!breakpoint.line && !absl::EqualsIgnoreCase(absl::StripAsciiWhitespace(place), "error"))
    return refuse();
  if (at == std::string_view::npos) return breakpoint;
  for (const auto number : absl::StrSplit(std::string(text.substr(at + 1)), ',')) {
    int64_t& coordinate = breakpoint.grid_point.emplace_back();
    if (!absl::SimpleAtoi(number, &coordinate) || coordinate < 0) return refuse();
  }
  return breakpoint;
}

absl::Status AddAcceptedAndBreakpoints(std::string_view accepted, std::string_view breakpoints,
                                       interp::RunOptions& options) {
  absl::Status status = ParseLines(accepted, interp::ParseAcceptance, options.accepted);
  status.Update(ParseLines(breakpoints, ParseBreakpoint, options.breakpoints));
  return status;
}

void SetUsableCores(int cores) { usable_cores = cores; }

int ThreadsFor(int64_t asked, int64_t devices) {
  const int64_t all = asked > 0 ? asked : usable_cores.load();
  return static_cast<int>(std::max<int64_t>(all / std::max<int64_t>(devices, 1), 1));
}

}  // namespace smalti::python
