#include "interp/pod/link.h"

#include <array>
#include <atomic>
#include <chrono>
#include <cstring>
#include <map>
#include <mutex>
#include <optional>
#include <stdexcept>
#include <thread>
#include <utility>
#include <zmq.hpp>
#include <zmq_addon.hpp>

#include "absl/strings/str_cat.h"

namespace smalti::interp {

namespace {

using namespace std::chrono_literals;

// ZeroMQ's own thread answers, so a host that is busy, or in a debugger, does not fall silent.
constexpr int kHeartbeatMs = 500;
constexpr int kSilenceMs = 5000;
constexpr int kLingerMs = 1000;
constexpr auto kPollInterval = 50ms;
// A host's farewell and the end of its connection come by different sockets.
constexpr auto kWaitForFarewell = 300ms;

enum class Kind : int32_t { kBytes, kEnded, kFailed };

struct Envelope {
  int32_t host;
  Kind kind;
};

struct Keys {
  std::array<char, 41> open{};
  std::array<char, 41> secret{};

  Keys() {
    if (zmq_curve_keypair(open.data(), secret.data()) != 0) {
      throw std::runtime_error("this ZeroMQ was built without CURVE security");
    }
  }
};

struct Peer {
  zmq::socket_t out;
  zmq::socket_t events;
  std::optional<std::chrono::steady_clock::time_point> cut_off{};
  bool is_over = false;
};

}  // namespace

struct Link::Sockets {
  zmq::socket_t Open(zmq::socket_type type) {
    zmq::socket_t socket(context, type);
    socket.set(zmq::sockopt::ipv6, is_ipv6);
    socket.set(zmq::sockopt::sndhwm, 0);
    socket.set(zmq::sockopt::rcvhwm, 0);
    socket.set(zmq::sockopt::linger, 0);
    socket.set(zmq::sockopt::heartbeat_ivl, kHeartbeatMs);
    socket.set(zmq::sockopt::heartbeat_timeout, kSilenceMs);
    return socket;
  }

  void Post(int32_t to, Kind kind, const std::string& bytes) {
    const std::scoped_lock lock(sending);
    const Envelope envelope{host, kind};
    const std::array<zmq::const_buffer, 2> parts = {zmq::const_buffer(&envelope, sizeof(envelope)),
                                                    zmq::buffer(bytes)};
    // It fails only for a host that is lost, which the monitor reports.
    static_cast<void>(zmq::send_multipart(peers.at(to).out, parts, zmq::send_flags::dontwait));
  }

  void TakeMail() {
    for (std::vector<zmq::message_t> parts;
         zmq::recv_multipart(in, std::back_inserter(parts), zmq::recv_flags::dontwait);
         parts.clear()) {
      Envelope envelope{};
      if (parts.size() != 2 || parts[0].size() != sizeof(envelope)) continue;
      std::memcpy(&envelope, parts[0].data(), sizeof(envelope));
      const auto peer = peers.find(envelope.host);
      if (peer == peers.end() || peer->second.is_over) continue;
      peer->second.is_over = envelope.kind != Kind::kBytes;
      if (envelope.kind == Kind::kBytes) listener.on_bytes(envelope.host, parts[1].to_string());
      if (envelope.kind == Kind::kEnded) listener.on_gone(envelope.host);
      if (envelope.kind == Kind::kFailed)
        listener.on_lost(envelope.host, "has ended with an error");
    }
  }

  void WatchPeers() {
    const auto now = std::chrono::steady_clock::now();
    for (auto& [number, peer] : peers) {
      std::vector<zmq::message_t> event;
      if (!peer.cut_off &&
          zmq::recv_multipart(peer.events, std::back_inserter(event), zmq::recv_flags::dontwait)) {
        peer.cut_off = now;
      }
      if (peer.is_over || !peer.cut_off || now < *peer.cut_off + kWaitForFarewell) continue;
      peer.is_over = true;
      listener.on_lost(number, "has died, or cannot be reached");
    }
  }

  void Serve() {
    while (!stopping) {
      try {
        zmq::pollitem_t item{in.handle(), 0, ZMQ_POLLIN, 0};
        zmq::poll(&item, 1, kPollInterval);
        TakeMail();
        WatchPeers();
      } catch (const zmq::error_t& error) {
        if (error.num() != EINTR) throw;
      }
    }
  }

  zmq::context_t context;
  bool is_ipv6 = false;
  zmq::socket_t in;
  Contact contact;
  int32_t host = 0;
  std::map<int32_t, Peer> peers;
  std::mutex sending;
  Listener listener;
  std::atomic<bool> stopping = false;
  std::thread thread;
};

Link::Link(const std::string& address) : sockets_(std::make_unique<Sockets>()) {
  Sockets& self = *sockets_;
  const Keys keys;
  self.is_ipv6 = address.find(':') != std::string::npos;
  try {
    self.in = self.Open(zmq::socket_type::pull);
    self.in.set(zmq::sockopt::curve_server, true);
    self.in.set(zmq::sockopt::curve_secretkey, keys.secret.data());
    self.in.bind(self.is_ipv6 ? absl::StrCat("tcp://[", address, "]:*")
                              : absl::StrCat("tcp://", address, ":*"));
  } catch (const zmq::error_t& error) {
    throw std::runtime_error(absl::StrCat("cannot listen at ", address, ": ", error.what()));
  }
  self.contact = {.endpoint = self.in.get(zmq::sockopt::last_endpoint), .key = keys.open.data()};
}

Link::~Link() {
  Sockets& self = *sockets_;
  self.stopping = true;
  if (self.thread.joinable()) self.thread.join();
  for (auto& [number, peer] : self.peers) {
    zmq_socket_monitor(peer.out.handle(), nullptr, 0);
    peer.out.set(zmq::sockopt::linger, peer.cut_off ? 0 : kLingerMs);
  }
}

const Contact& Link::contact() const { return sockets_->contact; }

void Link::Connect(int32_t host, const std::vector<Contact>& contacts, Listener listener) {
  Sockets& self = *sockets_;
  const Keys keys;
  self.host = host;
  self.listener = std::move(listener);
  for (int32_t other = 0; other < std::ssize(contacts); ++other) {
    if (other == host) continue;
    Peer peer{.out = self.Open(zmq::socket_type::push),
              .events = zmq::socket_t(self.context, zmq::socket_type::pair)};
    peer.out.set(zmq::sockopt::curve_serverkey, contacts[other].key);
    peer.out.set(zmq::sockopt::curve_publickey, keys.open.data());
    peer.out.set(zmq::sockopt::curve_secretkey, keys.secret.data());
    // A host listens before it tells of its port, so a refusal means that it has died since.
    const std::string monitor = absl::StrCat("inproc://host-", other);
    zmq_socket_monitor(peer.out.handle(), monitor.c_str(),
                       ZMQ_EVENT_DISCONNECTED | ZMQ_EVENT_CONNECT_RETRIED);
    peer.events.set(zmq::sockopt::linger, 0);
    peer.events.connect(monitor);
    peer.out.connect(contacts[other].endpoint);
    self.peers.emplace(other, std::move(peer));
  }
  self.thread = std::thread([&self] { self.Serve(); });
}

void Link::Send(int32_t host, const std::string& bytes) {
  sockets_->Post(host, Kind::kBytes, bytes);
}

void Link::Leave(bool failed) {
  for (const auto& [number, peer] : sockets_->peers)
    sockets_->Post(number, failed ? Kind::kFailed : Kind::kEnded, "");
}

}  // namespace smalti::interp
