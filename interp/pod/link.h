// The connections among a job's hosts, over ZeroMQ. Each host's socket lets in only those who know
// its key, with which the traffic is also encrypted.
#ifndef SMALTI_INTERP_POD_LINK_H_
#define SMALTI_INTERP_POD_LINK_H_

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

namespace smalti::interp {

// How to reach one host. Whoever has this can pass for a host of the job.
struct Contact {
  std::string endpoint;
  std::string key;
};

class Link {
 public:
  // These are called on a thread of the link's own. For each host, one of the last two comes last.
  struct Listener {
    std::function<void(int32_t host, std::string bytes)> on_bytes;
    std::function<void(int32_t host)> on_exited;
    std::function<void(int32_t host, const std::string& how)> on_lost;
  };

  // Listens at that IP address, on a port that the system picks. Throws std::runtime_error.
  // A host that says nothing for as long as `silence` is lost.
  explicit Link(const std::string& address,
                std::chrono::milliseconds silence = std::chrono::seconds(5));
  ~Link();

  const Contact& contact() const;
  // `contacts` has every host's, by its number. Throws std::runtime_error.
  void Connect(int32_t host, const std::vector<Contact>& contacts, Listener listener);
  // Never blocks. Bytes for one host arrive in order.
  void Send(int32_t host, const std::string& bytes);
  // Tells the others that this host's program has ended. The destructor waits until that is out.
  void Leave(bool failed);

 private:
  struct Sockets;

  std::unique_ptr<Sockets> sockets_;
};

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_POD_LINK_H_
