// This process's place among the hosts of its job, and its devices.
#ifndef SMALTI_PYTHON_NATIVE_PROCESS_JOB_H_
#define SMALTI_PYTHON_NATIVE_PROCESS_JOB_H_

#include <cstdint>
#include <string>
#include <vector>

#include "interp/pod/link.h"
#include "interp/pod/pod.h"

namespace smalti::python {

// Never destroyed, since XLA's threads may outlive static destructors.
interp::Pod& ThePod();

int32_t ThisHost();
// A device's index in jax.devices(), from its id.
int32_t NumberOfDevice(int32_t id);
void NumberDevicesFrom(int32_t first_id, int32_t first_number);

// These four are for one thread, in this order.
interp::Contact Listen(const std::string& address);
void Connect(int32_t host, const std::vector<interp::Contact>& contacts);
void Leave(bool failed);
void Disconnect();

}  // namespace smalti::python

#endif  // SMALTI_PYTHON_NATIVE_PROCESS_JOB_H_
