// The server of docs/walkthrough.md: it answers HTTP on a Unix socket, keeps a cache of pages, and has one
// leak.
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

enum { kRequestSize = 16384, kPageSize = 16384, kCachedPages = 512, kOffersInPage = 400 };

static char* cache[kCachedPages];

static char* read_request(int client) {
  char* request = malloc(kRequestSize);
  const ssize_t size = read(client, request, kRequestSize - 1);
  if (size <= 0) {
    free(request);
    return NULL;
  }
  memset(request + size, 0, kRequestSize - size);
  return request;
}

static char* describe_offer(long item, int offer) {
  char* text = malloc(24);
  snprintf(text, 24, "Offer %d: %ld\n", offer, item % 100);
  return text;
}

static char* render_page(long item) {
  char* page = calloc(1, kPageSize);
  for (int offer = 0, used = 0; offer < kOffersInPage; ++offer) {
    char* text = describe_offer(item, offer);
    used += snprintf(page + used, kPageSize - used, "%s", text);
    free(text);
  }
  return page;
}

static const char* cache_page(long item) {
  char** slot = &cache[item % kCachedPages];
  free(*slot);
  return *slot = render_page(item);
}

static int reply(int client, const char* status, const char* body) {
  return dprintf(client, "HTTP/1.1 %s\r\nContent-Length: %zu\r\n\r\n%s", status, strlen(body), body) > 0;
}

// Returns 0 once the client has gone.
static int serve(int client) {
  char* request = read_request(client);
  if (!request) return 0;
  const long item = strtol(request + strlen("GET /item/"), NULL, 10);
  if (item <= 0 || item % 4 == 0) return reply(client, "404 Not Found", "Sold out\n");
  free(request);
  return reply(client, "200 OK", cache_page(item));
}

int main(void) {
  signal(SIGPIPE, SIG_IGN);
  for (long item = 0; item < kCachedPages; ++item) cache_page(item);

  const struct sockaddr_un address = {AF_UNIX, "shop.sock"};
  const int listener = socket(AF_UNIX, SOCK_STREAM, 0);
  unlink(address.sun_path);
  if (bind(listener, (const struct sockaddr*)&address, sizeof address) != 0 || listen(listener, 8) != 0) {
    perror(address.sun_path);
    return 1;
  }
  for (int client; (client = accept(listener, NULL, NULL)) >= 0; close(client)) {
    while (serve(client)) {
    }
  }
  perror("accept");
  return 1;
}
