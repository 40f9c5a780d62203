// The test's own address space and stack, captured as the recorder would capture a target's.
#pragma once

#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <csignal>
#include <fstream>
#include <map>
#include <sstream>

#include "base/files.h"
#include "daemon/stacks/stacks.h"

namespace allocprof::stacks::testing {

inline std::shared_ptr<process::Module> make_module(uint32_t id, const std::string& path) {
  auto module = std::make_shared<process::Module>(process::Module{id, path});
  module->file = binary::ElfFile::open(Fd(open(path.c_str(), O_RDONLY | O_CLOEXEC)), path).value_or(nullptr);
  module->root = std::make_shared<Fd>(open("/", O_PATH | O_CLOEXEC));
  return module;
}

struct OwnSpace {
  OwnSpace() {
    std::ifstream maps("/proc/self/maps");
    for (std::string line; std::getline(maps, line);) {
      process::Mapping mapping;
      std::string access, device, inode, path;
      char dash = 0;
      std::istringstream fields(line);
      fields >> std::hex >> mapping.start >> dash >> mapping.end >> access >> mapping.file_offset >> device >>
          inode;
      std::getline(fields >> std::ws, path);
      if (access[2] != 'x') continue;
      if (path.empty()) path = "[anon]";
      if (!modules.contains(path))
        modules[path] = make_module(static_cast<uint32_t>(modules.size() + 1), path);
      mapping.module = modules[path];
      space.map(mapping);
    }
  }

  std::map<std::string, std::shared_ptr<process::Module>> modules;
  process::AddressSpace space;
};

class OwnStack {
 public:
  OwnStack() {
    pthread_attr_t attributes;
    pthread_getattr_np(pthread_self(), &attributes);
    void* bottom = nullptr;
    size_t size = 0;
    pthread_attr_getstack(&attributes, &bottom, &size);
    pthread_attr_destroy(&attributes);
    top_ = reinterpret_cast<uint64_t>(bottom) + size;
  }

  void use_stack_ending_at(const void* top) { top_ = reinterpret_cast<uint64_t>(top); }

  // The innermost frame is this function's. `interrupted` is for a handler on an alternate stack.
  [[gnu::noinline]] void capture(const ucontext_t* interrupted = nullptr) {
    ucontext_t context{};
    getcontext(&context);
    const auto& saved = context.uc_mcontext.gregs;
    stack.ip = saved[REG_RIP];
    for (const auto& [number, slot] : {std::pair(3, REG_RBX),
                                       {6, REG_RBP},
                                       {7, REG_RSP},
                                       {12, REG_R12},
                                       {13, REG_R13},
                                       {14, REG_R14},
                                       {15, REG_R15}}) {
      stack.registers[number] = saved[slot];
    }
    if (!interrupted) return copy(0, saved[REG_RSP], top_);
    stack_t alternate{};
    sigaltstack(nullptr, &alternate);
    copy(0, saved[REG_RSP], reinterpret_cast<uint64_t>(alternate.ss_sp) + alternate.ss_size);
    copy(1, interrupted->uc_mcontext.gregs[REG_RSP], top_);
  }

  uint64_t& word_at(uint64_t address) { return words_[0].at((address - stack.memory[0].address) / 8); }

  CapturedStack stack;

 private:
  // Word by word, because the sanitizer forbids memcpy from the gaps between locals.
  [[gnu::no_sanitize_address]] void copy(size_t part, uint64_t from, uint64_t to) {
    words_[part].resize((to - from) / 8);
    for (size_t i = 0; i < words_[part].size(); ++i)
      words_[part][i] = reinterpret_cast<volatile uint64_t*>(from)[i];
    stack.memory[part] = {from, std::as_bytes(std::span(words_[part]))};
  }

  uint64_t top_ = 0;
  std::array<std::vector<uint64_t>, 2> words_;
};

// Innermost first, inlined functions included.
inline std::vector<std::string> functions_of(Stacks& stacks, StackId id) {
  stacks.flush();
  const Names names = stacks.names();
  const StackTree nodes = stacks.nodes();
  std::vector<std::string> functions;
  for (; id != 0; id = nodes[id].caller) {
    for (const SourceLine& line : names.frames.at(nodes[id].location)->lines)
      functions.push_back(line.function);
  }
  return functions;
}

}  // namespace allocprof::stacks::testing
