#include "test/cuda/emulator/mail.h"

#include "test/cuda/emulator/emulator.h"

#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>

namespace emulator {

static std::string path_of(const Mailbox &box, int sender, int receiver, int number) {
  const char *folder = getenv("TMPDIR");
  return std::string(folder ? folder : "/tmp") + "/shardc-nccl-" + box.name + "-" +
         std::to_string(sender) + "-" + std::to_string(receiver) + "-" + std::to_string(number);
}

static std::optional<std::string> take(const std::string &path) {
  FILE *file = fopen(path.c_str(), "rb");
  if (!file)
    return {};
  struct stat status;
  fstat(fileno(file), &status);
  std::string message(status.st_size, 0);
  require(fread(message.data(), 1, message.size(), file) == message.size(), "a message is cut off");
  fclose(file);
  unlink(path.c_str());
  return message;
}

Round::~Round() {
  for (const std::string &path : outgoing)
    unlink(path.c_str());
}

void Round::send(Mailbox &box, int peer, const std::string &message) {
  std::string path = path_of(box, box.rank, peer, box.sent[peer]++), draft = path + ".draft";
  FILE *file = fopen(draft.c_str(), "wb");
  require(file && fwrite(message.data(), 1, message.size(), file) == message.size() &&
              fclose(file) == 0 && rename(draft.c_str(), path.c_str()) == 0,
          "cannot write %s", path.c_str());
  outgoing.push_back(path);
}

void Round::expect(Mailbox &box, int peer) {
  incoming.push_back(path_of(box, peer, box.rank, box.received[peer]++));
  contents.emplace_back();
}

bool Round::is_complete() {
  bool complete = true;
  for (size_t i = 0; i < incoming.size(); i++)
    if (!contents[i] && !(contents[i] = take(incoming[i])))
      complete = false;
  while (!outgoing.empty() && access(outgoing.back().c_str(), F_OK) != 0)
    outgoing.pop_back();
  return complete && outgoing.empty();
}

} // namespace emulator
