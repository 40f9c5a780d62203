// Uses operator new and delete, and the entry points of whichever allocator is preloaded. It greets with its
// pid, works when it reads a line, answers "ok", and ends with its input.
#include <dlfcn.h>
#include <unistd.h>

#include <cstdint>
#include <initializer_list>
#include <new>

#include "site.h"

struct alignas(128) Wide {
  char bytes[256];
};
struct Record {
  char bytes[72];
};
static void* volatile sink;
static volatile size_t impossible = SIZE_MAX / 4;

// 40 blocks of 4,000 bytes in all, half of them kept.
extern "C" SITE void site_operators(bool keep) {
  auto* record = new Record;
  auto* wide = new Wide;
  auto* array = new char[50];
  auto* quiet = new (std::nothrow) char[22];
  for (void* block : std::initializer_list<void*>{record, wide, array, quiet}) sink = block;
  if (keep) return;
  delete record;
  delete wide;
  delete[] array;
  delete[] quiet;
}

extern "C" SITE bool site_throws() {
  static int handler_calls;
  std::set_new_handler([] {
    ++handler_calls;
    throw std::bad_alloc();
  });
  try {
    sink = new char[impossible];
  } catch (const std::bad_alloc&) {
    return handler_calls == 1;
  }
  return false;
}

// 10 blocks of 640 bytes, half of them kept.
extern "C" SITE void site_own(void* (*allocate)(size_t, int), void (*release)(void*, int), bool keep) {
  sink = allocate(640, 0);
  REQUIRE(sink);
  if (!keep) release(sink, 0);
}

int main() {
  dprintf(1, "%d\n", getpid());
  char line[64];
  if (read(0, line, sizeof line) < 0) return 1;
  const char* const pairs[][2] = {
      {"mallocx", "dallocx"}, {"tc_malloc", "tc_free"}, {"mi_malloc", "mi_free"}, {"malloc", "free"}};
  const auto* names = pairs;
  while (!dlsym(RTLD_DEFAULT, (*names)[0])) names++;
  for (int turn = 0; turn < 10; turn++) {
    site_operators(turn % 2);
    site_own(reinterpret_cast<void* (*)(size_t, int)>(dlsym(RTLD_DEFAULT, (*names)[0])),
             reinterpret_cast<void (*)(void*, int)>(dlsym(RTLD_DEFAULT, (*names)[1])), turn % 2);
  }
  // Debian's mimalloc is built as C, and aborts unless a handler throws for it.
  if (!dlsym(RTLD_DEFAULT, "mi_malloc")) REQUIRE(site_throws());
  dprintf(1, "ok\n");
  while (read(0, line, sizeof line) > 0) continue;
}
