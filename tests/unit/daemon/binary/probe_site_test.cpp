#include "daemon/binary/probe_site.h"

#include <fmt/format.h>

#include "tests/unit/daemon/binary/fixtures.h"

namespace allocprof::binary {
namespace {

constexpr ProbeNeeds kMalloc{.arguments = 1, .return_probe = true};
constexpr ProbeNeeds kFree{.arguments = 1, .may_miss_null = true};

// Assembles the code, in which the label `site` marks the right answer.
void expect_site(const std::string& code, const ProbeNeeds& needs, bool emulated, uint32_t stack_bytes = 0) {
  SCOPED_TRACE(code);
  const fixtures::ScratchFolder folder;
  const auto source = folder.write("f.s", ".type f, @function\nf: " + code + "\n.size f, . - f\n");
  fixtures::output_of(fmt::format("as {0} -o {0}.o && ld -shared {0}.o -o {0}.so", source));
  const auto file = fixtures::open_elf(source + ".so").value();
  const auto symbols = file->find_symbols({"f", "site"});
  const auto site = choose_probe_site(*file, symbols.at(0), needs);
  ASSERT_EQ(site.has_value(), symbols.size() == 2);
  if (!site) return;
  EXPECT_EQ(site->address, symbols[1].address);
  EXPECT_EQ(site->first_byte, file->read(site->address, 1)->at(0));
  EXPECT_EQ(site->emulated, emulated);
  EXPECT_EQ(site->stack_bytes, stack_bytes);
}

TEST(ProbeSite, IsTheFirstEmulatedInstruction) {
  expect_site("site: push %r12; push %rbp; ret", kMalloc, true);
  expect_site("endbr64; site: push %rbx; ret", kMalloc, true);
  expect_site("endbr64; site: jmp 1f; 1: ret", kMalloc, true);
  expect_site("site: pushq $1; nop; ret", {}, false);
}

TEST(ProbeSite, ComesBeforeAShrinkWrappedPrologue) {
  expect_site("cmp $4096, %rdi; site: ja 1f; ret; 1: push %rbx; ret", kMalloc, true);
}

TEST(ProbeSite, SkipsTheNullPathOnlyIfAllowed) {
  expect_site("test %rdi, %rdi; je 1f; site: push %rbp; pop %rbp; 1: ret", kFree, true);
  expect_site("test %rdi, %rdi; jne site; ret; site: push %rbp; ret", kFree, true);
  expect_site("test %rdi, %rdi; site: je 1f; push %rbp; pop %rbp; 1: ret", kMalloc, true);
  expect_site("test %edi, %edi; site: je 1f; push %rbp; pop %rbp; 1: ret", kFree, true);
  expect_site("test %rdi, %rdi; cmp $1, %rsi; site: je 1f; push %rbp; 1: ret", kFree, true);
  expect_site("test %rdi, %rdi; site: je 1f; sub $16, %rdi; push %rbp; 1: ret", kFree, true);
}

TEST(ProbeSite, SeesTheCallAsItWasMade) {
  expect_site("site: mov %rsi, %rdi; push %rbx; ret", kMalloc, false);
  expect_site("xor %esi, %esi; site: push %rbx; ret", kMalloc, true);
  expect_site("site: xor %esi, %esi; push %rbx; ret", {.arguments = 2}, false);
  expect_site("site: mul %rsi; push %rbx; ret", {.arguments = 3}, false);
  expect_site("site: mov %rbp, -8(%rsp); mov %rdi, %rbp; nop; ret", kMalloc, false);
  expect_site("site: mov %rdi, (%rax); push %rbx; ret", kFree, false);
  expect_site("site: xor %eax, %eax; ret; push %rbx", kFree, false);
}

TEST(ProbeSite, LetsTheStackMoveOnlyWithoutAReturnProbe) {
  expect_site("sub $24, %rsp; site: jmp 1f; 1: ret", kFree, true, 24);
  expect_site("site: sub $24, %rsp; jmp 1f; 1: ret", kMalloc, false);
}

// Before Linux 7.2, a uprobe on a call kills a process that has a shadow stack.
TEST(ProbeSite, IsNeverACall) {
  expect_site("site: sub $24, %rsp; call 1f; ret; 1: ret", kFree, false);
  expect_site("site: endbr64; call 1f; push %rbx; 1: ret", kMalloc, false);
  expect_site("call 1f; push %rbx; 1: ret", kMalloc, false);
  expect_site("call *%rax; push %rbx; ret", kMalloc, false);
}

TEST(ProbeSite, IsNeverInALoop) {
  expect_site("site: endbr64; 1: mov (%rax), %rcx; test %rcx, %rcx; jne 1b; ret", kMalloc, false);
  expect_site("test %rdi, %rdi; site: je 2f; 1: push %rbx; pop %rbx; jmp 1b; 2: ret", kFree, true);
}

TEST(ProbeSite, AvoidsWhatTheKernelMishandles) {
  expect_site(".byte 0x0f, 0x1f, 0x44, 0, 0; site: push %rbx; ret", kMalloc, true);
  expect_site("xchg %ax, %ax; site: push %rbx; ret", kMalloc, true);
  expect_site("vpxor %xmm0, %xmm0, %xmm0; site: mov %rsi, %rdi; ret", kMalloc, false);
  expect_site("lock incq (%rax); ret", kMalloc, false);
  expect_site("int3; ret", kMalloc, false);
}

}  // namespace
}  // namespace allocprof::binary
