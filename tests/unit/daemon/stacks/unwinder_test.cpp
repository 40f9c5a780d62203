#include <bcc/bcc_syms.h>
#include <dlfcn.h>
#include <unwind.h>

#include <functional>
#include <thread>

#include "tests/unit/daemon/binary/fixtures.h"
#include "tests/unit/daemon/stacks/own_process.h"

namespace allocprof::stacks::testing {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::ElementsAreArray;

using Chain = void (*)(void (*)(void*), void*);

[[gnu::noinline]] void call_through(void* chain, std::function<void()> body) {
  reinterpret_cast<Chain>(chain)([](void* data) { (*static_cast<std::function<void()>*>(data))(); }, &body);
}

void* load(const std::string& path, const char* function = "chain") {
  return dlsym(dlopen(path.c_str(), RTLD_NOW), function);
}

// Signal handlers and coroutines take no closure.
std::function<void(const ucontext_t*)> trampoline_target;

class Unwinding : public ::testing::Test {
 protected:
  // Also asks libgcc, whose addresses start one frame further out.
  [[gnu::noinline]] void capture(const ucontext_t* interrupted = nullptr) {
    own_.capture(interrupted);
    _Unwind_Backtrace(
        [](_Unwind_Context* context, void* list) {
          int is_exact = 0;
          const uint64_t ip = _Unwind_GetIPInfo(context, &is_exact);
          if (ip != 0) static_cast<std::vector<uint64_t>*>(list)->push_back(ip - (is_exact ? 0 : 1));
          return _URC_NO_REASON;
        },
        &by_libgcc_);
  }
  std::vector<UnwoundFrame> unwind(const OwnSpace& own = {}) {
    const auto frames = stacks_.unwind(own_.stack, own.space);
    return {frames.begin(), frames.end()};
  }
  void expect_same_as_libgcc() {
    const OwnSpace own;
    for (const char* cache : {"cold", "warm"}) {
      std::vector<uint64_t> addresses;
      for (const UnwoundFrame& frame : unwind(own)) addresses.push_back(frame.address);
      ASSERT_GT(addresses.size(), 3);
      EXPECT_THAT(std::vector(addresses.begin() + 2, addresses.end()),
                  ElementsAreArray(by_libgcc_.begin() + 1, by_libgcc_.end()))
          << cache;
    }
  }
  std::vector<std::string> functions(const OwnSpace& own = {}) {
    return functions_of(stacks_, stacks_.intern(own_.stack, own.space));
  }
  // Those from `first` to `last`.
  std::vector<std::string> functions_between(const std::string& first, const std::string& last) {
    const auto all = functions();
    const auto begin = std::ranges::find(all, first);
    const auto end = std::find(begin, all.end(), last);
    EXPECT_EQ(all.back(), "_start");
    return end == all.end() ? all : std::vector(begin, end + 1);
  }
  void capture_in_handler(int flags) {
    trampoline_target = [&](const ucontext_t* interrupted) {
      capture(flags & SA_ONSTACK ? interrupted : nullptr);
    };
    struct sigaction action{};
    action.sa_sigaction = [](int, siginfo_t*, void* context) {
      trampoline_target(static_cast<ucontext_t*>(context));
    };
    action.sa_flags = SA_SIGINFO | SA_RESETHAND | flags;
    sigaction(SIGUSR1, &action, nullptr);
    call_through(load(fixtures::path_of("dwarf5.so")), [] { raise(SIGUSR1); });
  }
  [[gnu::noinline]] void recurse(size_t depth) { depth == 0 ? capture() : recurse(depth - 1); }

  Stacks stacks_{{}};
  OwnStack own_;
  std::vector<uint64_t> by_libgcc_;
};

class EachLayout : public Unwinding, public ::testing::WithParamInterface<const char*> {};

TEST_P(EachLayout, YieldsEveryFrameWithItsQualifiedName) {
  call_through(load(fixtures::path_of(GetParam())), [&] { capture(); });
  const std::string innermost = "shop::(anonymous namespace)::Till::ring";
  EXPECT_THAT(functions_between(innermost, "chain"),
              ElementsAre(innermost, "shop::Basket<int>::pay", "shop::saves_registers", "variable_frame",
                          "private_link", "chain"));
}

INSTANTIATE_TEST_SUITE_P(Unwinding, EachLayout,
                         ::testing::Values("dwarf5.so", "gold.so", "mold.so", "clang-lld.so", "dwz.so",
                                           "no-search-table.so", "debug-frame.so"),
                         fixtures::test_name);

TEST_F(Unwinding, ReadsEpiloguesWhereThereAreNoTables) {
  call_through(load(fixtures::path_of("no-tables.so")), [&] { capture(); });
  EXPECT_THAT(functions_between("shop::saves_registers", "chain"),
              ElementsAre("shop::saves_registers", "variable_frame", "private_link", "chain"));
}

TEST_F(Unwinding, PassesARealignedFrame) {
  call_through(load(fixtures::path_of("dwarf5.so"), "realigned_frame"), [&] { capture(); });
  expect_same_as_libgcc();
}

TEST_F(Unwinding, PassesASignalFrame) {
  capture_in_handler(0);
  expect_same_as_libgcc();
}

TEST_F(Unwinding, GivesTheSameFramesOnceItsFilesAreClosedAndOpenedAgain) {
  capture_in_handler(0);
  const auto frames = [&] {
    std::vector<FrameId> ids;
    for (const UnwoundFrame& frame : unwind()) ids.push_back(frame.frame);
    return ids;
  };
  const std::vector<FrameId> first = frames();
  for (const bool are_forgotten : {false, true}) {
    stacks_.flush();
    stacks_.names();  // Which holds the files until it is done.
    if (are_forgotten) stacks_.flush();
    EXPECT_EQ(frames(), first) << are_forgotten;
  }
  expect_same_as_libgcc();
}

TEST_F(Unwinding, LeavesAnAlternateSignalStack) {
  std::vector<char> memory(256 << 10);
  const stack_t alternate{memory.data(), 0, memory.size()};
  stack_t before{};
  ASSERT_EQ(sigaltstack(&alternate, &before), 0);
  capture_in_handler(SA_ONSTACK);
  sigaltstack(&before, nullptr);
  expect_same_as_libgcc();
}

TEST_F(Unwinding, ReachesTheStartOfAThread) {
  std::thread([&] {
    own_ = {};
    capture();
  }).join();
  expect_same_as_libgcc();
}

TEST_F(Unwinding, ReachesTheStartOfACoroutine) {
  std::vector<char> memory(256 << 10);
  own_.use_stack_ending_at(memory.data() + memory.size());
  ucontext_t home{};
  ucontext_t coroutine{};
  getcontext(&coroutine);
  coroutine.uc_stack = {memory.data(), 0, memory.size()};
  coroutine.uc_link = &home;
  trampoline_target = [&](const ucontext_t*) { own_.capture(); };
  makecontext(&coroutine, [] { trampoline_target(nullptr); }, 0);
  swapcontext(&home, &coroutine);
  EXPECT_EQ(functions().back(), "__start_context");
}

TEST_F(Unwinding, FollowsFramePointersThroughGeneratedCode) {
  // push %rbp; mov %rsp, %rbp; xchg %rdi, %rsi; call *%rsi; pop %rbp; ret
  const std::array<uint8_t, 11> code = {0x55, 0x48, 0x89, 0xe5, 0x48, 0x87, 0xfe, 0xff, 0xd6, 0x5d, 0xc3};
  void* page = mmap(nullptr, 8192, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  uint8_t* entry = static_cast<uint8_t*>(page) + 16;  // The sanitizer reads the bytes before a function.
  std::ranges::copy(code, entry);
  call_through(entry, [&] { own_.capture(); });
  const OwnSpace own;
  munmap(page, 8192);
  EXPECT_THAT(functions(own), Contains("[anon]+0x18"));
  EXPECT_EQ(functions(own).back(), "_start");

  // A word that points into code, but not after a call, is no caller.
  const auto frames = unwind(own);
  const auto generated =
      std::ranges::find(frames, reinterpret_cast<uint64_t>(entry) + 8, &UnwoundFrame::address);
  own_.word_at(generated[1].stack_pointer - 8) =
      reinterpret_cast<uint64_t>(dlsym(RTLD_DEFAULT, "getpid")) + 2;
  const auto cut = functions(own);
  EXPECT_THAT(std::vector(cut.end() - 2, cut.end()), ElementsAre("[anon]+0x18", "[truncated]"));
}

TEST_F(Unwinding, KeepsDeepStacksUpToTheLimit) {
  recurse(1500);
  expect_same_as_libgcc();
  recurse(kMaxStackDepth);
  EXPECT_EQ(unwind().size(), kMaxStackDepth + 1);
  EXPECT_EQ(unwind().back().frame, kTruncatedFrame);
}

TEST_F(Unwinding, MarksAStackWhoseCopyEnds) {
  recurse(5);
  const auto whole = unwind();
  auto& memory = own_.stack.memory[0];
  memory.bytes = memory.bytes.first(whole[4].stack_pointer - memory.address + 7);
  const auto cut = unwind();
  ASSERT_EQ(cut.size(), 6);
  EXPECT_EQ(cut[4].frame, whole[4].frame);
  EXPECT_EQ(cut[5].frame, kTruncatedFrame);
}

TEST_F(Unwinding, RestoresADivertedReturnAndIgnoresAStaleOne) {
  recurse(3);
  const auto frames = unwind();
  const uint64_t slot = frames[3].stack_pointer - 8;
  const std::array<DivertedReturn, 2> diverted = {
      {{slot, own_.word_at(slot)}, {frames.back().stack_pointer - 8, own_.word_at(slot)}}};
  own_.word_at(slot) = 0x7fffffffe000;
  EXPECT_EQ(unwind().size(), 4);
  own_.stack.diverted_returns = diverted;
  expect_same_as_libgcc();
}

TEST_F(Unwinding, LeavesOutTheProfilersOwnFrames) {
  const std::string path = std::filesystem::canonical(fixtures::path_of("dwarf5.so"));
  call_through(load(path), [&] { capture(); });
  const OwnSpace own;
  own.modules.at(path)->is_profiler_code = true;
  EXPECT_THAT(functions(own), ::testing::Not(Contains("chain")));
  EXPECT_EQ(functions(own).back(), "_start");
}

TEST_F(Unwinding, TakesNoRulesFromAnOverwrittenFile) {
  const std::string path = std::filesystem::canonical(fixtures::path_of("dwarf5.so"));
  call_through(load(path), [&] { capture(); });
  const fixtures::ScratchFolder folder;
  const OwnSpace own;
  own.modules.at(path)->file =
      fixtures::open_elf(folder.write("copy", fixtures::bytes_of("dwarf5.so"))).value();
  folder.write("copy", fixtures::bytes_of("dwarf4.so"));
  const auto all = functions(own);
  EXPECT_THAT(std::vector(all.end() - 2, all.end()),
              ElementsAre(::testing::StartsWith("dwarf5.so+0x"), "[truncated]"));
}

TEST_F(Unwinding, NamesWhatBccNames) {
  // Loaded here because it brings LLVM, which would slow the start of every other test.
  void* bcc = dlopen("libbcc.so.0", RTLD_LAZY);
  ASSERT_NE(bcc, nullptr) << "install libbpfcc-dev";
  const auto open_cache = reinterpret_cast<decltype(&bcc_symcache_new)>(dlsym(bcc, "bcc_symcache_new"));
  const auto resolve = reinterpret_cast<decltype(&bcc_symcache_resolve_no_demangle)>(
      dlsym(bcc, "bcc_symcache_resolve_no_demangle"));
  const auto close_cache = reinterpret_cast<decltype(&bcc_free_symcache)>(dlsym(bcc, "bcc_free_symcache"));

  call_through(load(fixtures::path_of("dwarf5.so")), [&] { capture(); });
  const auto frames = unwind();
  stacks_.flush();
  const Names names = stacks_.names();
  void* cache = open_cache(getpid(), nullptr);
  size_t compared = 0;
  for (const UnwoundFrame& frame : frames) {
    const NamedFrame& named = *names.frames.at(frame.frame);
    bcc_symbol symbol{};
    // Libc's functions have several names each.
    if (named.module->path.ends_with("libc.so.6") || resolve(cache, frame.address, &symbol) != 0) continue;
    EXPECT_EQ(named.lines.back().system_name, symbol.name);
    ++compared;
  }
  close_cache(cache, getpid());
  EXPECT_GT(compared, 10);
}

}  // namespace
}  // namespace allocprof::stacks::testing
