// Catches std::bad_alloc from an impossible operator new, then allocates normally two calls deep.
// The exception object is itself a short-lived malloc, so the failing sites only state live figures.
// build: g++ -O2 -g -fno-builtin {src} -o {out}
// mallocs: jemalloc tcmalloc
// expect: site_throwing_new inuse_objects=0 inuse_space=0
// expect: site_nothrow_new inuse_objects=0 inuse_space=0
// expect: site_inner alloc_objects=20 alloc_space=1920 inuse_objects=20 inuse_space=1920
// expect: outer alloc_objects=20 alloc_space=1920 inuse_objects=20 inuse_space=1920
// stack: site_inner outer main
#include <cstdint>
#include <new>
#define SITE extern "C" __attribute__((noinline, noipa))

struct Record {
  char bytes[96];
};
static void* volatile sink;
static volatile std::size_t impossible = SIZE_MAX / 4;
static volatile int finished;

SITE void site_throwing_new() { sink = new char[impossible]; }
SITE void site_nothrow_new() { sink = new (std::nothrow) char[impossible]; }
SITE void site_inner() { sink = new Record; }
SITE void outer() {
  site_inner();
  finished = finished + 1;
}

int main() {
  int caught = 0;
  for (int i = 0; i < 20; i++) {
    try {
      site_throwing_new();
    } catch (const std::bad_alloc&) {
      caught++;
    }
    site_nothrow_new();
    if (sink) return 1;
    outer();
  }
  return caught == 20 && finished == 20 ? 0 : 2;
}
