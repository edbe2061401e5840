// Frames as bytes. The form is private to one release: nothing stores it.
#ifndef SMALTI_INTERP_POD_WIRE_H_
#define SMALTI_INTERP_POD_WIRE_H_

#include <optional>
#include <string>

#include "interp/pod/frame.h"

namespace smalti::interp {

std::string Encode(const Frame& frame);
// Absent for what another release has encoded.
std::optional<Frame> Decode(const std::string& bytes);

// Just that part of a frame that there is no memory to decode.
std::optional<Terms> DecodeTerms(const std::string& bytes);

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_POD_WIRE_H_
