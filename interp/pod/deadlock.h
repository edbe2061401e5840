// The words for cores that wait in vain.
#ifndef SMALTI_INTERP_POD_DEADLOCK_H_
#define SMALTI_INTERP_POD_DEADLOCK_H_

#include <cstdint>
#include <string>
#include <vector>

#include "interp/finding.h"
#include "interp/pod/testimony.h"

namespace smalti::interp {

// A device that is in no kernel that communicates.
struct Absentee {
  int32_t number = 0;
  int32_t host = -1;            // Negative if there is only one.
  bool has_been_there = false;  // It has finished the calls that the others are stuck in.
  bool is_gone = false;         // Its host's program has ended.
};

// The testimony has a waiter.
Finding WordDeadlock(Testimony testimony, const std::vector<Absentee>& absentees);
Finding WordTimeout(Testimony testimony, const std::vector<Absentee>& absentees, double seconds);
// `how` goes on from "host 1".
Finding WordHostLost(int32_t host, const std::string& how);
// Of those that have not been there: "devices 2 and 3, of host 1"
std::string DescribeMissing(const std::vector<Absentee>& absentees);

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_POD_DEADLOCK_H_
