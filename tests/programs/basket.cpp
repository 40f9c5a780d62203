// Keeps blocks from inlined functions, a template and a lambda. Each linker lays its code out differently.
// build: g++ -O2 -g -fno-builtin -fno-optimize-sibling-calls -Wl,--build-id {src} -o {out}
// build: g++ -O2 -g -fno-builtin -fno-optimize-sibling-calls -Wl,--build-id -no-pie {src} -o {out}_fixed
// build: clang++-19 -O2 -g -fno-builtin -fno-optimize-sibling-calls -Wl,--build-id -fuse-ld=lld {src} -o {out}_lld
#include <cstdlib>

void* volatile last_block;

namespace shop {

template <class Item>
struct Basket {
  __attribute__((always_inline)) static void add() { last_block = malloc(1000 * sizeof(Item)); }
};

__attribute__((noinline)) void fill_basket() {
  for (int i = 0; i < 3; i++) Basket<int>::add();
}

}  // namespace shop

extern "C" __attribute__((noinline)) void wrap_gift() {
  const auto wrap = []() __attribute__((noinline)) { last_block = malloc(777); };
  wrap();
}

int main() {
  shop::fill_basket();
  wrap_gift();
}
