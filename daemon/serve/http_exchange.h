// Reads one HTTP request, checks its access, and writes its reply. Both are limited in size and in time, so
// that a client which dawdles cannot keep one of the server's threads.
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
// Sends a refusal without reading the request, and without waiting. `status` is like "503 Service
// Unavailable".
void refuse_http(int socket, std::string_view status, std::string_view cause);

}  // namespace allocprof::serve
