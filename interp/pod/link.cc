#include "interp/pod/link.h"

#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstring>
#include <map>
#include <mutex>
#include <new>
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
constexpr int kHeartbeatsPerSilence = 10;
// Only a whole message counts as a sign of life, and heartbeats queue behind it.
constexpr size_t kChunkBytes = size_t{64} << 10;
// Every host connects at about the same time.
constexpr int kBacklog = 4096;
constexpr int kLingerMs = 1000;
constexpr auto kPollInterval = 50ms;
// A host's exit message and the end of its connection come by different sockets.
constexpr auto kWaitForExitMessage = 300ms;

enum class Kind : int32_t { kBytes, kEnded, kFailed };

struct Envelope {
  int32_t host;
  Kind kind;
  // Of this chunk, in all the bytes that are sent at once.
  uint64_t offset;
  uint64_t total;
};

// Each peer takes three sockets, each with a file of its own, and two connections.
void AllowFilesFor(size_t peers) {
  constexpr rlim_t kForTheProgram = 1024;
  constexpr rlim_t kPerPeer = 8;
  rlimit files{};
  const rlim_t wanted = kForTheProgram + kPerPeer * peers;
  if (getrlimit(RLIMIT_NOFILE, &files) != 0 || files.rlim_cur >= wanted) return;
  files.rlim_cur = std::min(wanted, files.rlim_max);
  setrlimit(RLIMIT_NOFILE, &files);
}

zmq::message_t MessageOf(const void* data, size_t size) {
  try {
    return {data, size};
  } catch (const zmq::error_t&) {
    throw std::bad_alloc();
  }
}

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
  std::string arriving{};
};

}  // namespace

struct Link::Sockets {
  zmq::socket_t Open(zmq::socket_type type) {
    zmq::socket_t socket(context, type);
    socket.set(zmq::sockopt::ipv6, is_ipv6);
    socket.set(zmq::sockopt::sndhwm, 0);
    socket.set(zmq::sockopt::rcvhwm, 0);
    socket.set(zmq::sockopt::linger, 0);
    socket.set(zmq::sockopt::heartbeat_ivl, silence_ms / kHeartbeatsPerSilence);
    socket.set(zmq::sockopt::heartbeat_timeout, silence_ms);
    return socket;
  }

  void Post(int32_t to, Kind kind, const std::string& bytes) {
    const std::scoped_lock lock(sending);
    Envelope envelope{.host = host, .kind = kind, .offset = 0, .total = bytes.size()};
    do {
      const size_t size = std::min<size_t>(kChunkBytes, envelope.total - envelope.offset);
      std::array<zmq::message_t, 2> parts = {MessageOf(&envelope, sizeof(envelope)),
                                             MessageOf(bytes.data() + envelope.offset, size)};
      // It fails only for a host that is lost, which the monitor reports.
      static_cast<void>(zmq::send_multipart(peers.at(to).out, parts, zmq::send_flags::dontwait));
      envelope.offset += size;
    } while (envelope.offset < envelope.total);
  }

  void TakeChunk(Peer& peer, const Envelope& envelope, const zmq::message_t& chunk) {
    try {
      if (envelope.offset == 0) {
        peer.arriving.clear();
        peer.arriving.reserve(envelope.total);
      }
      // A gap means that the connection broke, which the sender reports.
      if (envelope.offset != peer.arriving.size()) return;
      peer.arriving.append(chunk.to_string_view());
      if (peer.arriving.size() == envelope.total)
        listener.on_bytes(envelope.host, std::exchange(peer.arriving, {}));
    } catch (const std::bad_alloc&) {
      peer.is_over = true;
      listener.on_lost(envelope.host, "has sent more than this host has memory for");
    }
  }

  void AddPeer(int32_t number, const Contact& contact, const Keys& keys) {
    Peer peer{.out = Open(zmq::socket_type::push),
              .events = zmq::socket_t(context, zmq::socket_type::pair)};
    peer.out.set(zmq::sockopt::curve_serverkey, contact.key);
    peer.out.set(zmq::sockopt::curve_publickey, keys.open.data());
    peer.out.set(zmq::sockopt::curve_secretkey, keys.secret.data());
    // A host listens before it tells of its port, so a refusal means that it has died since.
    const std::string monitor = absl::StrCat("inproc://host-", number);
    if (zmq_socket_monitor(peer.out.handle(), monitor.c_str(),
                           ZMQ_EVENT_DISCONNECTED | ZMQ_EVENT_CONNECT_RETRIED) != 0) {
      throw zmq::error_t();
    }
    peer.events.set(zmq::sockopt::linger, 0);
    peer.events.connect(monitor);
    peer.out.connect(contact.endpoint);
    peers.emplace(number, std::move(peer));
  }

  void ReceiveChunks() {
    for (std::vector<zmq::message_t> parts;
         zmq::recv_multipart(in, std::back_inserter(parts), zmq::recv_flags::dontwait);
         parts.clear()) {
      Envelope envelope{};
      if (parts.size() != 2 || parts[0].size() != sizeof(envelope)) continue;
      std::memcpy(&envelope, parts[0].data(), sizeof(envelope));
      const auto peer = peers.find(envelope.host);
      if (peer == peers.end() || peer->second.is_over) continue;
      peer->second.is_over = envelope.kind != Kind::kBytes;
      if (envelope.kind == Kind::kBytes) TakeChunk(peer->second, envelope, parts[1]);
      if (envelope.kind == Kind::kEnded) listener.on_exited(envelope.host);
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
      if (peer.is_over || !peer.cut_off || now < *peer.cut_off + kWaitForExitMessage) continue;
      peer.is_over = true;
      listener.on_lost(number, "has died, or cannot be reached");
    }
  }

  void Serve() {
    while (!stopping) {
      try {
        zmq::pollitem_t item{in.handle(), 0, ZMQ_POLLIN, 0};
        zmq::poll(&item, 1, kPollInterval);
        ReceiveChunks();
        WatchPeers();
      } catch (const zmq::error_t& error) {
        if (error.num() != EINTR) throw;
      }
    }
  }

  zmq::context_t context;
  bool is_ipv6 = false;
  int silence_ms = 0;
  zmq::socket_t in;
  Contact contact;
  int32_t host = 0;
  std::map<int32_t, Peer> peers;
  std::mutex sending;
  Listener listener;
  std::atomic<bool> stopping = false;
  std::thread thread;
};

Link::Link(const std::string& address, std::chrono::milliseconds silence)
    : sockets_(std::make_unique<Sockets>()) {
  Sockets& self = *sockets_;
  const Keys keys;
  self.is_ipv6 = address.find(':') != std::string::npos;
  self.silence_ms = static_cast<int>(silence.count());
  try {
    // This has no effect after the first socket, when the number of hosts is not yet known.
    self.context.set(zmq::ctxopt::max_sockets, self.context.get(zmq::ctxopt::socket_limit));
    self.in = self.Open(zmq::socket_type::pull);
    self.in.set(zmq::sockopt::backlog, kBacklog);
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
  AllowFilesFor(contacts.size());
  for (int32_t other = 0; other < std::ssize(contacts); ++other) {
    try {
      if (other != host) self.AddPeer(other, contacts[other], keys);
    } catch (const zmq::error_t& error) {
      throw std::runtime_error(absl::StrCat("cannot connect to host ", other, " of ",
                                            contacts.size(), ": ", error.what()));
    }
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
