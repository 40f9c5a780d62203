// One HTTP request and its reply, within limits of size and time.
#pragma once

#include "daemon/serve/http_access.h"
#include "daemon/serve/http_routes.h"

namespace allocprof::serve {

constexpr size_t kMaxHttpRequestBytes = size_t{16} << 10;

struct HttpConnection {
  int socket = -1;  // Non-blocking.
  int stop = -1;    // Becomes readable when the server wants every connection to end.
};

void answer_http(HttpConnection connection, const HttpAccess& access, HttpRoutes& routes);
// Without reading the request, or waiting. `status` is like "503 Service Unavailable".
void refuse_http(int socket, std::string_view status, std::string_view cause);

}  // namespace allocprof::serve
