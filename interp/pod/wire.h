// Round reports as bytes. The form is private to one release: nothing stores it.
#ifndef SMALTI_INTERP_POD_WIRE_H_
#define SMALTI_INTERP_POD_WIRE_H_

#include <optional>
#include <string>

#include "interp/pod/round_report.h"

namespace smalti::interp {

std::string Encode(const RoundReport& report);
// Absent for what another release has encoded.
std::optional<RoundReport> Decode(const std::string& bytes);

// Just that part of a report that there is no memory to decode.
std::optional<RunConfig> DecodeConfig(const std::string& bytes);

// For a child process to pass to its parent.
std::string Encode(const Finding& finding);
std::optional<Finding> DecodeFinding(const std::string& bytes);

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_POD_WIRE_H_
