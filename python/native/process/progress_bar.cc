#include "python/native/process/progress_bar.h"

#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"

namespace smalti::python {

namespace {

using namespace std::chrono_literals;

constexpr auto kPatience = 2s;
constexpr auto kRedrawPeriod = 200ms;

struct Screen {
  std::mutex mutex;
  std::vector<const ProgressBar*> bars;
  bool watching = false;
  bool drawn = false;

  void Erase() {
    if (std::exchange(drawn, false)) std::fputs("\r\x1b[K", stderr);
  }
};

Screen& TheScreen() {
  static auto* const screen = new Screen;  // Never destroyed: its thread outlives main.
  return *screen;
}

bool OnTerminal() {
  static const bool dumb =
      std::getenv("TERM") != nullptr && std::string_view(std::getenv("TERM")) == "dumb";
  return !dumb && isatty(STDERR_FILENO) != 0;
}

}  // namespace

ProgressBar::ProgressBar(std::string_view kernel) : kernel_(kernel), watched_(OnTerminal()) {
  if (!watched_) return;
  Screen& screen = TheScreen();
  const std::scoped_lock lock(screen.mutex);
  screen.bars.push_back(this);
  if (!std::exchange(screen.watching, true)) std::thread(Watch).detach();
}

ProgressBar::~ProgressBar() {
  if (!watched_) return;
  Screen& screen = TheScreen();
  const std::scoped_lock lock(screen.mutex);
  std::erase(screen.bars, this);
  screen.Erase();
}

void ProgressBar::Erase() {
  const std::scoped_lock lock(TheScreen().mutex);
  TheScreen().Erase();
}

void ProgressBar::Watch() {
  Screen& screen = TheScreen();
  for (;;) {
    std::this_thread::sleep_for(kRedrawPeriod);
    const std::scoped_lock lock(screen.mutex);
    if (screen.bars.empty()) continue;
    const auto elapsed = std::chrono::steady_clock::now() - screen.bars[0]->began_;
    if (elapsed < kPatience) continue;
    // With wrapping off, a narrow terminal cuts the line short instead of scrolling.
    std::fprintf(stderr, "\r\x1b[?7l%s\x1b[K\x1b[?7h",
                 screen.bars[0]->Line(std::chrono::floor<std::chrono::seconds>(elapsed)).c_str());
    screen.drawn = true;
  }
}

std::string ProgressBar::Line(std::chrono::seconds elapsed) const {
  constexpr int kCells = 20;
  constexpr size_t kLongestName = 24;
  std::string name(kernel_.substr(0, kLongestName));
  std::ranges::replace_if(name, [](unsigned char c) { return c < ' ' || c >= 0x7F; }, '?');
  const int64_t steps = std::max<int64_t>(progress_.steps, 1);
  const int64_t step = std::clamp<int64_t>(progress_.steps_begun, 1, steps);
  const auto filled = static_cast<int>((step - 1) * kCells / steps);
  return absl::StrCat("smalti: ", name, " [", std::string(filled, '#'),
                      std::string(kCells - filled, '-'), "] step ", step, " of ", steps, ", ",
                      elapsed.count(), " s");
}

}  // namespace smalti::python
