// A server that has leaked as many MiB as its argument says: sessions that stay in a table, with their
// history, and uploads that nothing points to. It prints how many there are of each, and waits.
// build: g++ -std=c++20 -O2 -g {src} -o {out} && strip -o {out}_stripped {out}
#include <cstdio>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

namespace chat {

struct Connection {
  virtual ~Connection() = default;
};

struct Session : Connection {
  std::string history = std::string(3000, 'h');
  char user[480] = {};
};

struct Upload : Connection {
  std::vector<double> samples = std::vector<double>(200, 0.1);
  char path[100] = {};
};

std::unordered_map<long, std::unique_ptr<Session>> sessions;
Upload* volatile current_upload;

}  // namespace chat

int main(int, char** argv) {
  const long rounds = std::stol(argv[1]) * 200;
  for (long round = 0; round < rounds; round++) {
    chat::sessions[round] = std::make_unique<chat::Session>();
    chat::current_upload = new chat::Upload;
  }
  chat::current_upload = nullptr;
  std::printf("%ld\n", rounds);
  std::fflush(stdout);
  while (std::getchar() != EOF) continue;
}
