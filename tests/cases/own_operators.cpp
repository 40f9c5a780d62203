// Every form of operator new and delete, from allocators that have their own. A throw
// must reach its catch and leave the next call from the same place rightly counted.
// build: g++ -O2 -g -fno-builtin {src} -o {out} -Wl,--no-as-needed -ljemalloc
// build: g++ -O2 -g -fno-builtin {src} -o {out} -l:libjemalloc_pic.a
// build: g++ -O2 -g -fno-builtin {src} -o {out} -Wl,--no-as-needed -ltcmalloc_minimal
// build: g++ -O2 -g -fno-builtin {src} -o {out} -l:libtcmalloc_minimal.a
// build: g++ -O2 -g -fno-builtin -DNEVER_THROWS {src} -o {out} -Wl,--no-as-needed -lmimalloc
// only: auto gate
// host-only: guests have none of these libraries
// expect: site_plain alloc_objects=600 alloc_space=43200 inuse_objects=100 inuse_space=7200
// expect: site_large alloc_objects=4 alloc_space=4000000 inuse_objects=1 inuse_space=1000000
// expect: site_aligned alloc_objects=800 alloc_space=160000 inuse_objects=200 inuse_space=40000
// expect: site_after_throw inuse_objects=10 inuse_space=550
// expect: site_catch inuse_objects=10 inuse_space=330
// stack: site_plain main
// stack: site_aligned main
#include <cstdint>
#include <cstdlib>
#include <new>
#define SITE extern "C" __attribute__((noinline, noipa))

static void* volatile sink;
static volatile std::size_t impossible = SIZE_MAX / 4;

SITE void site_plain() {
  sink = operator new(72), operator delete(sink);
  sink = operator new[](72), operator delete[](sink);
  sink = operator new(72, std::nothrow), operator delete(sink, std::nothrow);
  sink = operator new[](72, std::nothrow), operator delete[](sink, 72);
  sink = operator new(72), operator delete(sink, 72);
  sink = operator new(72);
}

SITE void site_large(int keep) {
  sink = new char[1000000];
  if (!keep) delete[] static_cast<char*>(sink);
}

SITE void site_aligned() {
  constexpr std::align_val_t kLine{128};
  void* const blocks[] = {operator new(200, kLine),
                          operator new[](200, kLine),
                          operator new(200, kLine, std::nothrow),
                          operator new[](200, kLine, std::nothrow),
                          operator new(200, kLine),
                          operator new[](200, kLine),
                          operator new(200, kLine),
                          operator new[](200, kLine)};
  for (void* block : blocks) sink = block;
  operator delete(blocks[0], kLine);
  operator delete[](blocks[1], kLine);
  operator delete(blocks[2], kLine, std::nothrow);
  operator delete[](blocks[3], kLine, std::nothrow);
  operator delete(blocks[4], 200, kLine);
  operator delete[](blocks[5], 200, kLine);
}

SITE void site_catch() { sink = malloc(33); }
SITE void site_after_throw(std::size_t size) { sink = operator new(size); }

int main() {
  for (int i = 0; i < 100; i++) site_plain(), site_aligned();
  for (int i = 0; i < 4; i++) site_large(i == 0);
  int caught = 0;
  for (int i = 0; i < 20; i++) {
    try {
      std::set_new_handler([] { throw std::bad_alloc(); });
#ifdef NEVER_THROWS  // Built as C, mimalloc aborts instead.
      if (i % 2 == 0) throw std::bad_alloc();
#endif
      site_after_throw(i % 2 == 0 ? impossible : 55);
    } catch (const std::bad_alloc&) {
      site_catch();
      caught++;
    }
  }
  return caught == 10 ? 0 : 1;
}
