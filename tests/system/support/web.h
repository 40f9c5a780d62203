// HTTP clients that share no code with the product: a raw socket and curl.
#pragma once

#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "base/files.h"
#include "tests/system/support/daemon.h"

namespace allocprof::test {

inline const std::string kToken = "0123456789abcdef-test";

inline std::string write_token(const TempDir& folder, const std::string& text = kToken + "\n",
                               mode_t mode = 0600) {
  write_file(folder / "token", text);
  chmod((folder / "token").c_str(), mode);
  return folder / "token";
}

struct Fetched {
  int status = 0;
  std::string content_type;
  std::string body;
};

// A server that the test started on loopback.
struct Site {
  int port = 0;

  // From the first loopback address in `text` that has a port.
  static Site named_in(const std::string& text) {
    const std::string host = "127.0.0.1:";
    return {std::stoi(text.substr(text.find(host) + host.size()))};
  }

  std::string authority() const { return "127.0.0.1:" + std::to_string(port); }
  std::string url_with_token(const std::string& path) const {
    return "http://u:" + kToken + "@" + authority() + path;
  }

  Fetched get(const std::string& path, const Args& flags = {"--oauth2-bearer", kToken}) const {
    const Outcome outcome =
        run(Args{"curl", "-qs", "--noproxy", "*", "-w", "%{stderr}%{http_code} %{content_type}"} + flags +
            Args{"http://" + authority() + path});
    return {std::stoi(outcome.err), outcome.err.substr(4), outcome.out};
  }

  Profile profile(const std::string& path) const {
    const TempDir folder;
    write_file(folder / "scraped", get(path).body);
    return read_pprof(folder / "scraped");
  }

  std::string request_for(const std::string& path) const {
    return "GET " + path + " HTTP/1.1\r\nHost: " + authority() + "\r\nAuthorization: Bearer " + kToken +
           "\r\n\r\n";
  }

  // Connects, sends `bytes`, and reads nothing.
  Fd send(std::string_view bytes) const {
    Fd socket(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
    const sockaddr_in address{AF_INET, htons(static_cast<uint16_t>(port)), {htonl(INADDR_LOOPBACK)}};
    if (connect(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0)
      throw std::runtime_error("cannot connect to " + authority());
    if (!write_all(socket.get(), bytes)) throw std::runtime_error("cannot send to " + authority());
    return socket;
  }
};

}  // namespace allocprof::test
