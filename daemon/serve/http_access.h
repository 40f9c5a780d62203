// Where the HTTP server listens, and who may ask it. Profiles hold command lines and a TCP peer has no user
// id, so every request needs the token, and a Host that is this daemon's.
#pragma once

#include <string>
#include <vector>

#include "base/result.h"

namespace allocprof::serve {

struct ListenAddress {
  std::string host;
  uint16_t port = 0;  // 0 is any free one.
};

// "HOST:PORT" or "[IPV6]:PORT"; ":PORT" and "PORT" are on loopback.
Result<ListenAddress> parse_listen_address(std::string_view text);

struct HttpOptions {
  ListenAddress address;
  std::string token_file;
  std::vector<std::string> allowed_hosts;
};

class HttpAccess {
 public:
  // Refuses a token file that others can read or write.
  static Result<HttpAccess> load(const HttpOptions& options);

  // A name that is not ours may be a web site's, pointed at this machine to read it through a browser.
  bool allows_host(std::string_view header) const;
  // Takes the token as a bearer token, or as the password of any user, which is all that browsers and
  // `go tool pprof` can send.
  bool allows_credentials(std::string_view header) const;

 private:
  std::string token_;
  std::vector<std::string> hosts_;
};

}  // namespace allocprof::serve
