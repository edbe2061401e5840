// The devices of one process, for the kernels that communicate with other devices or with other
// calls.
#ifndef SMALTI_INTERP_POD_POD_H_
#define SMALTI_INTERP_POD_POD_H_

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "interp/pod/device.h"
#include "interp/pod/execution.h"
#include "interp/runtime/run.h"

namespace smalti::interp {

// Any thread may call these. The work is done on a thread of the pod's own.
class Pod {
 public:
  using Send = std::function<void(int32_t host, std::string bytes)>;

  Pod();
  ~Pod();

  // Returns when the call has ended. It may bring other devices' findings, which then say whose
  // they are. A device makes its calls one at a time.
  RunResult Run(PendingCall& pending);
  // Whether a kernel of the run has ended early, so that its later results are worthless.
  bool HasFailed(int64_t run) const;
  // Zeroes the semaphores that earlier runs have left.
  void Forget();
  // For when the program has ended: findings for the barriers that are not zero, accepted or not.
  std::vector<Finding> LeftoverBarriers();

  // Makes this one of several hosts. The other three take what becomes known of the rest.
  void Join(int32_t host, Send send);
  void Receive(int32_t host, std::string bytes);
  void NoteHostExited(int32_t host);
  void NoteHostLost(int32_t host, std::string how);
  // Sends nothing more once it has returned.
  void Leave();

 private:
  struct Entry {
    int64_t run;
    std::vector<int32_t> devices;
    Execution execution;
  };

  void Post(std::function<void()> task);
  void Serve();
  Execution& ExecutionFor(const RunConfig& config);
  void Submit(PendingCall& pending);
  void NoteFailure(int64_t run);

  std::atomic<bool> has_run_ = false;
  mutable std::mutex mutex_;
  std::condition_variable posted_;
  std::vector<std::function<void()>> tasks_;
  std::deque<int64_t> failed_runs_;

  // Only the pod's thread uses these.
  bool stopping_ = false;
  int32_t host_ = 0;
  Send send_;
  std::set<int32_t> exited_hosts_;
  std::map<int32_t, std::string> lost_;
  std::list<Entry> executions_;  // The newest first.
  // Each device's last run with the same peers.
  std::map<std::vector<int32_t>, std::map<int32_t, std::shared_ptr<Device>>> latest_;

  std::thread thread_;
};

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_POD_POD_H_
