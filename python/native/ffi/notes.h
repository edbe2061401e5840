// What a computation that `smalti.predict` has rewritten leaves behind: how often each place in it
// was reached, and with which operands.
#ifndef SMALTI_PYTHON_NATIVE_FFI_NOTES_H_
#define SMALTI_PYTHON_NATIVE_FFI_NOTES_H_

#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

namespace smalti::python {

// Successive visits with the same operands.
struct Visits {
  std::vector<std::string> operands;
  int64_t count;
};

// By the place's number, and the device's.
using Notes = std::map<std::pair<int64_t, int32_t>, std::vector<Visits>>;

Notes TakeNotes(int64_t prediction);

}  // namespace smalti::python

#endif  // SMALTI_PYTHON_NATIVE_FFI_NOTES_H_
