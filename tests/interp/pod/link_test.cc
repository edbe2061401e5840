#include "interp/pod/link.h"

#include <arpa/inet.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>
#include <zmq.hpp>

namespace smalti::interp {
namespace {

using testing::ElementsAre;

// Notes what its listeners hear.
class Hosts : public testing::Test {
 protected:
  Link::Listener Listener() {
    return {.on_bytes = [this](int32_t, const std::string& bytes) { Hear(bytes); },
            .on_exited = [this](int32_t) { Hear("gone"); },
            .on_lost = [this](int32_t, const std::string& how) { Hear(how); }};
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
};

// What host 0 hears.
class TwoHosts : public Hosts {
 protected:
  TwoHosts() {
    const std::vector<Contact> contacts = {first_.contact(), second_->contact()};
    first_.Connect(0, contacts, Listener());
    second_->Connect(
        1, contacts,
        {[](int32_t, const std::string&) {}, [](int32_t) {}, [](int32_t, const std::string&) {}});
  }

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

// Passes one connection on to a port of this machine, at no more than kBytesPerSecond.
class SlowWire {
 public:
  static constexpr int kBytesPerSecond = 2 << 20;

  explicit SlowWire(const Contact& target) {
    sockaddr_in address = Loopback(0);
    socklen_t size = sizeof(address);
    EXPECT_EQ(bind(listener_, reinterpret_cast<sockaddr*>(&address), size), 0);
    EXPECT_EQ(listen(listener_, 1), 0);
    getsockname(listener_, reinterpret_cast<sockaddr*>(&address), &size);
    contact = {"tcp://127.0.0.1:" + std::to_string(ntohs(address.sin_port)), target.key};
    const int port = std::stoi(target.endpoint.substr(target.endpoint.rfind(':') + 1));
    thread_ = std::thread([this, port] { Relay(Loopback(port)); });
  }
  ~SlowWire() {
    shutdown(listener_, SHUT_RDWR);
    thread_.join();
    close(listener_);
  }

  Contact contact;

 private:
  static sockaddr_in Loopback(int port) {
    sockaddr_in address{};
    address.sin_family = AF_INET;
    address.sin_port = htons(static_cast<uint16_t>(port));
    address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    return address;
  }

  static bool Pass(int from, int to) {
    constexpr int kTurnsPerSecond = 100;
    std::array<char, kBytesPerSecond / kTurnsPerSecond> bytes{};
    const ssize_t count = read(from, bytes.data(), bytes.size());
    std::this_thread::sleep_for(std::chrono::milliseconds(1000 / kTurnsPerSecond));
    return count > 0 && send(to, bytes.data(), count, MSG_NOSIGNAL) == count;
  }

  void Relay(const sockaddr_in& target) const {
    std::array<pollfd, 2> ends = {pollfd{accept(listener_, nullptr, nullptr), POLLIN, 0},
                                  pollfd{socket(AF_INET, SOCK_STREAM, 0), POLLIN, 0}};
    bool is_open =
        ends[0].fd >= 0 &&
        connect(ends[1].fd, reinterpret_cast<const sockaddr*>(&target), sizeof(target)) == 0;
    while (is_open && poll(ends.data(), ends.size(), -1) > 0) {
      for (const int side : {0, 1}) {
        if (ends[side].revents != 0) is_open = is_open && Pass(ends[side].fd, ends[1 - side].fd);
      }
    }
    for (const pollfd& end : ends) close(end.fd);
  }

  int listener_ = socket(AF_INET, SOCK_STREAM, 0);
  std::thread thread_;
};

TEST_F(Hosts, BytesMayBeOnTheWireForLongerThanAHostMayBeSilent) {
  constexpr std::chrono::seconds kSilence{1};
  std::string bytes(SlowWire::kBytesPerSecond * 2 + 1, ' ');
  std::ranges::generate(bytes, [i = 0]() mutable { return static_cast<char>(++i % 251); });
  Link receiver("127.0.0.1", kSilence);
  const SlowWire wire(receiver.contact());
  Link sender("127.0.0.1", kSilence);
  receiver.Connect(0, {receiver.contact(), sender.contact()}, Listener());
  sender.Connect(1, {wire.contact, sender.contact()}, Listener());
  sender.Send(0, bytes);
  sender.Send(0, "");
  EXPECT_TRUE(Heard(2) == (std::vector<std::string>{bytes, ""}));
}

TEST_F(Hosts, AJobMayHaveHundredsOfThem) {
  constexpr int kPeers = 450;
  rlimit files{};
  ASSERT_EQ(getrlimit(RLIMIT_NOFILE, &files), 0);
  if (files.rlim_max < 4096) GTEST_SKIP() << "this process may not open enough files";
  files.rlim_cur = 1024;  // The usual default.
  ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &files), 0);
  // The handshakes all fall to one thread, which a sanitizer slows.
  constexpr std::chrono::seconds kSilence{60};
  Link peers("127.0.0.1", kSilence);
  Link sender("127.0.0.1", kSilence);
  peers.Connect(1, {sender.contact(), peers.contact()}, Listener());
  sender.Connect(0, std::vector<Contact>(1 + kPeers, peers.contact()), Listener());
  std::vector<std::string> sent;
  for (int peer = 1; peer <= kPeers; ++peer)
    sender.Send(peer, sent.emplace_back(std::to_string(peer)));
  EXPECT_THAT(Heard(kPeers), testing::UnorderedElementsAreArray(sent));
}

}  // namespace
}  // namespace smalti::interp
