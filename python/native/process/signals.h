// A kernel can block the main thread, where Python runs its signal handlers. So these handlers go
// in front of Python's own.
#ifndef SMALTI_PYTHON_NATIVE_PROCESS_SIGNALS_H_
#define SMALTI_PYTHON_NATIVE_PROCESS_SIGNALS_H_

#include <string>

namespace smalti::python {

// For Python's default handler of SIGINT: the signal also interrupts the kernels.
void ChainInterruptHandler();
// For any other handler of Python's. If the signal is not taken soon while kernels run, the
// listener hears of it.
void ChainSignalHandler(int signal);
// Returns whether the signal has arrived since it was last taken.
bool TakeSignal(int signal);
// If SIGTERM has its default action, it first interrupts the kernels, so that they say where they
// are.
void CatchTermination();

// For the thread that watches the kernels, several times a second.
void AttendToSignals();
void DieIfTerminated();

// Prints "interrupted in" or "terminated in" and the place.
void SayWhereStopped(const std::string& where);
// The second goes to this file, since the process will not live to show what it has captured.
void SetLastWordsFile(int descriptor);

}  // namespace smalti::python

#endif  // SMALTI_PYTHON_NATIVE_PROCESS_SIGNALS_H_
