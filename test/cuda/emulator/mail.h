// Messages between the ranks of the NCCL double. Each is a temporary file, so ranks may be threads
// or processes. A send is complete only once its receiver has taken it.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

namespace emulator {

// One rank's end of a communicator. The n-th message that it sends to a peer is the n-th that the
// peer receives from it.
struct Mailbox {
  std::string name;
  int rank;
  std::map<int, int> sent, received; // counts by peer
};

// Sends and receives that complete together. Destroying it withdraws what has not been taken.
class Round {
  std::vector<std::string> outgoing, incoming;
  std::vector<std::optional<std::string>> contents;

public:
  Round() = default;
  Round(const Round &) = delete;
  ~Round();

  void send(Mailbox &box, int peer, const std::string &message);
  void expect(Mailbox &box, int peer);
  bool is_complete();
  // In the order of the calls to `expect`.
  const std::string &message(size_t index) const {
    return *contents[index];
  }
};

} // namespace emulator
