#include "interp/pod/link.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <string>
#include <vector>
#include <zmq.hpp>

namespace smalti::interp {
namespace {

using testing::ElementsAre;

// What host 0 hears.
class TwoHosts : public testing::Test {
 protected:
  TwoHosts() {
    const std::vector<Contact> contacts = {first_.contact(), second_->contact()};
    first_.Connect(0, contacts,
                   {.on_bytes = [this](int32_t, const std::string& bytes) { Hear(bytes); },
                    .on_gone = [this](int32_t) { Hear("gone"); },
                    .on_lost = [this](int32_t, const std::string& how) { Hear(how); }});
    second_->Connect(
        1, contacts,
        {[](int32_t, const std::string&) {}, [](int32_t) {}, [](int32_t, const std::string&) {}});
  }

  std::vector<std::string> Heard(size_t count) {
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, std::chrono::seconds(30), [&] { return heard_.size() >= count; });
    return heard_;
  }

  void Hear(const std::string& what) {
    const std::scoped_lock lock(mutex_);
    heard_.push_back(what);
    changed_.notify_all();
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<std::string> heard_;
  Link first_{"127.0.0.1"};
  std::unique_ptr<Link> second_ = std::make_unique<Link>("127.0.0.1");
};

TEST_F(TwoHosts, BytesComeInOrderAndBeforeTheFarewell) {
  const std::string large(size_t{3} << 20, 'x');
  second_->Send(0, large);
  second_->Send(0, "small");
  second_->Leave(/*failed=*/false);
  second_.reset();
  EXPECT_TRUE(Heard(3) == (std::vector<std::string>{large, "small", "gone"}));
}

TEST_F(TwoHosts, AHostThatEndsWithoutAFarewellIsLost) {
  second_.reset();
  EXPECT_THAT(Heard(1), ElementsAre("has died, or cannot be reached"));
}

TEST_F(TwoHosts, AnotherJobIsNotHeard) {
  // One has this job's port and its own job's key, and the other has no key.
  Link stranger("127.0.0.1");
  stranger.Connect(1, {{first_.contact().endpoint, stranger.contact().key}, stranger.contact()},
                   {[](int32_t, const std::string&) {}, [](int32_t) {},
                    [this](int32_t, const std::string&) { Hear("refused"); }});
  stranger.Send(0, "wrong key");
  zmq::context_t context;
  zmq::socket_t plain(context, zmq::socket_type::push);
  plain.set(zmq::sockopt::linger, 0);
  plain.connect(first_.contact().endpoint);
  const std::array<int32_t, 2> envelope = {1, 0};
  plain.send(zmq::buffer(envelope), zmq::send_flags::sndmore);
  plain.send(zmq::str_buffer("no key"));
  EXPECT_THAT(Heard(1), ElementsAre("refused"));
  second_->Send(0, "ours");
  EXPECT_THAT(Heard(2), ElementsAre("refused", "ours"));
}

}  // namespace
}  // namespace smalti::interp
