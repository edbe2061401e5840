#include "interp/pod/pod.h"

#include <algorithm>
#include <chrono>
#include <future>
#include <new>

#include "interp/pod/wire.h"

namespace smalti::interp {

namespace {

// XLA does not say when a run has ended, but it starts none before the last of its devices' ends.
constexpr size_t kMostRemembered = 16;
constexpr std::chrono::milliseconds kTick{2};

}  // namespace

Pod::Pod() : thread_([this] { Serve(); }) {}

Pod::~Pod() {
  Post([this] { stopping_ = true; });
  thread_.join();
}

void Pod::Post(std::function<void()> task) {
  {
    const std::scoped_lock lock(mutex_);
    tasks_.push_back(std::move(task));
  }
  posted_.notify_one();
}

RunResult Pod::Run(PendingCall& pending) {
  has_run_ = true;
  std::future<RunResult> result = pending.result.get_future();
  Post([this, &pending] { Submit(pending); });
  return result.get();
}

bool Pod::HasFailed(int64_t run) const {
  const std::scoped_lock lock(mutex_);
  return std::ranges::count(failed_runs_, run) > 0;
}

void Pod::NoteFailure(int64_t run) {
  const std::scoped_lock lock(mutex_);
  if (failed_runs_.size() == kMostRemembered) failed_runs_.pop_front();
  failed_runs_.push_back(run);
}

void Pod::Forget() {
  Post([this] { latest_.clear(); });
}

std::vector<Finding> Pod::LeftoverBarriers() {
  if (!has_run_) return {};
  // The task shares the promise, because this may return before set_value has.
  const auto found = std::make_shared<std::promise<std::vector<Finding>>>();
  Post([this, found] {
    std::vector<Finding> findings;
    for (const auto& [peers, devices] : latest_) {
      // Another thread's computation may yet take the counts.
      if (std::ranges::any_of(devices,
                              [](const auto& one) { return one.second->call() != nullptr; }))
        continue;
      for (const auto& [index, device] : devices) device->ReportLeftovers(findings);
    }
    found->set_value(std::move(findings));
  });
  return found->get_future().get();
}

void Pod::Join(int32_t host, Send send) {
  Post([this, host, send = std::move(send)] {
    host_ = host;
    send_ = send;
  });
}

void Pod::Leave() {
  // The task shares the promise, because this may return before set_value has.
  const auto left = std::make_shared<std::promise<void>>();
  Post([this, left] {
    send_ = nullptr;
    left->set_value();
  });
  left->get_future().wait();
}

void Pod::Receive(int32_t host, std::string bytes) {
  Post([this, host, bytes = std::move(bytes)] {
    std::optional<RoundReport> report;
    try {
      report = Decode(bytes);
    } catch (const std::bad_alloc&) {
      if (const auto config = DecodeConfig(bytes)) return ExecutionFor(*config).NoteOutOfMemory();
    }
    if (!report) return NoteHostLost(host, "runs another version of Smalti");
    ExecutionFor(report->config).Receive(host, *std::move(report));
  });
}

void Pod::NoteHostExited(int32_t host) {
  Post([this, host] {
    exited_hosts_.insert(host);
    for (Entry& entry : executions_) entry.execution.NoteHostExited(host);
  });
}

void Pod::NoteHostLost(int32_t host, std::string how) {
  Post([this, host, how = std::move(how)] {
    lost_.emplace(host, how);
    for (Entry& entry : executions_) entry.execution.NoteHostLost(host, how);
  });
}

Execution& Pod::ExecutionFor(const RunConfig& config) {
  for (Entry& entry : executions_) {
    if (entry.run == config.run && entry.devices == config.devices) return entry.execution;
  }
  for (Entry& entry : executions_) {
    if (entry.devices == config.devices && entry.execution.is_idle()) entry.execution.DropTrace();
  }
  size_t alike = 0;
  executions_.remove_if([&](const Entry& entry) {
    return entry.devices == config.devices && ++alike >= kMostRemembered &&
           entry.execution.is_idle();
  });
  const auto send = [this](int32_t host, const RoundReport& report) {
    if (send_) send_(host, Encode(report));
  };
  executions_.push_front(
      {config.run, config.devices,
       Execution(config, host_, send, [this, run = config.run] { NoteFailure(run); })});
  Execution& execution = executions_.front().execution;
  for (const int32_t host : exited_hosts_) execution.NoteHostExited(host);
  for (const auto& [host, how] : lost_) execution.NoteHostLost(host, how);
  return execution;
}

void Pod::Submit(PendingCall& pending) {
  Execution& execution = ExecutionFor(pending.config);
  const std::shared_ptr<Device>& device = execution.device(pending.options.device_id);
  std::shared_ptr<Device>& latest = latest_[pending.config.devices][pending.options.device_id];
  if (latest != nullptr && latest != device) device->Inherit(*latest);
  latest = device;
  execution.Submit(pending);
}

void Pod::Serve() {
  bool stepped = false;
  while (!stopping_) {
    const bool resting = std::ranges::all_of(
        executions_, [](const Entry& entry) { return entry.execution.is_idle(); });
    std::unique_lock lock(mutex_);
    const auto has_task = [&] { return !tasks_.empty(); };
    if (resting) posted_.wait(lock, has_task);
    if (!stepped) posted_.wait_for(lock, kTick, has_task);
    const std::vector<std::function<void()>> tasks = std::exchange(tasks_, {});
    lock.unlock();
    for (const auto& task : tasks) task();
    stepped = false;
    for (Entry& entry : executions_) stepped = entry.execution.Step() || stepped;
  }
}

}  // namespace smalti::interp
