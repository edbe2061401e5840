// Positions in the user's source files.
#ifndef SMALTI_INTERP_BASE_SOURCE_LOCATION_H_
#define SMALTI_INTERP_BASE_SOURCE_LOCATION_H_

#include <optional>
#include <string>
#include <string_view>

namespace smalti::interp {

// Lines and columns count from 1. `end_column` is one past the end, or 0 if it is unknown or on a
// later line.
struct SourceLocation {
  std::string file;
  int line = 0;
  int column = 0;
  int end_column = 0;

  bool operator==(const SourceLocation&) const = default;
};

// FILE:LINE as a user types it. FILE is a whole path, or its last components.
struct LinePattern {
  std::string file;
  int line = 0;

  static std::optional<LinePattern> Parse(std::string_view text);
  bool Matches(const SourceLocation& location) const;
};

// Gives the text of a source that is in no file, such as a notebook's cell. Thread-safe.
void RegisterSource(const std::string& file, std::string text);
// A line of a file, without its line end.
std::optional<std::string> SourceLine(const std::string& file, int line);

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_BASE_SOURCE_LOCATION_H_
