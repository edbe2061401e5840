#include "python/native/process/job.h"

#include <unistd.h>

#include <atomic>
#include <csignal>
#include <utility>

#include "python/native/process/listener.h"

namespace smalti::python {
namespace {

std::atomic<int32_t> this_host = 0;
std::atomic<int32_t> id_offset = 0;
interp::Link* the_link = nullptr;
std::atomic<bool> coordinator_ended = false;
struct sigaction earlier_abort_action;

// JAX aborts as soon as the host with its coordination service is gone. This holds that thread for
// long enough to name the host and write the report, after which the process exits.
void DelayAbort(int signal) {
  sleep(1);
  if (coordinator_ended) sleep(6);
  sigaction(signal, &earlier_abort_action, nullptr);
  raise(signal);
}

}  // namespace

interp::Pod& ThePod() {
  static auto* const pod = new interp::Pod;
  return *pod;
}

int32_t ThisHost() { return this_host; }
int32_t NumberOfDevice(int32_t id) { return id - id_offset; }
void NumberDevicesFrom(int32_t first_id, int32_t first_number) {
  id_offset = first_id - first_number;
}

interp::Contact Listen(const std::string& address) {
  the_link = new interp::Link(address);
  return the_link->contact();
}

void Connect(int32_t host, const std::vector<interp::Contact>& contacts) {
  this_host = host;
  struct sigaction action{};
  action.sa_handler = DelayAbort;
  if (host != 0) sigaction(SIGABRT, &action, &earlier_abort_action);
  ThePod().Join(host,
                [link = the_link](int32_t to, const std::string& bytes) { link->Send(to, bytes); });
  the_link->Connect(
      host, contacts,
      {.on_bytes = [](int32_t from,
                      std::string bytes) { ThePod().Receive(from, std::move(bytes)); },
       .on_exited =
           [](int32_t other) {
             if (other == 0) coordinator_ended = true;
             ThePod().NoteHostExited(other);
             NotifyHostEnded(other, "");
           },
       .on_lost =
           [](int32_t other, const std::string& how) {
             if (other == 0) coordinator_ended = true;
             ThePod().NoteHostLost(other, how);
             NotifyHostEnded(other, how);
           }});
}

void Leave(bool failed) {
  ThePod().Leave();
  the_link->Leave(failed);
}

void Disconnect() { delete std::exchange(the_link, nullptr); }

}  // namespace smalti::python
