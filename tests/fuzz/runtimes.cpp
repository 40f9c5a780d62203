// The recognisers, on real allocators and interpreters. Those files are too large to mutate, so an input
// damages what is read from them, as an owner who writes to one meanwhile could.
#include <unistd.h>

#include <map>
#include <random>

#include "daemon/runtimes/d/call_site.h"
#include "daemon/runtimes/d/type_names.h"
#include "daemon/runtimes/runtime.h"
#include "tests/fuzz/target.h"

namespace allocprof::fuzz {
namespace {

constexpr const char* kRuntimeFiles[] = {"mimalloc", "tcmalloc", "jemalloc", "musl",   "glibc", "otel",
                                         "ocamlrun", "bare.opt", "druntime", "python", "ruby"};

struct Damage {
  uint32_t read = 0;  // This and the offset wrap around.
  uint32_t offset = 0;
  uint8_t length = 0;
  std::array<uint8_t, 7> bytes{};
};

struct Saboteur {
  uint32_t reads = 0;
  std::multimap<uint32_t, Damage> damage;

  void on_read(std::span<uint8_t> got) {
    for (auto [one, end] = damage.equal_range(reads++); one != end; ++one) {
      const Damage& harm = one->second;
      const auto rest = got.subspan(harm.offset % got.size());
      std::copy_n(harm.bytes.begin(), std::min(1 + harm.length % harm.bytes.size(), rest.size()),
                  rest.begin());
    }
  }
};
thread_local Saboteur* saboteur = nullptr;

struct RuntimeFile {
  process::AddressSpace space;
  std::shared_ptr<const process::Module> module;
  std::vector<binary::Symbol> d_types;
  uint32_t reads = 0;  // When nothing is damaged.
};

bool examine(const RuntimeFile& file, Saboteur& by) {
  saboteur = &by;
  const runtimes::Findings findings = runtimes::recognise(*file.module->file);
  runtimes::d::LinkedFiles linked;
  runtimes::d::StaticMemory memory(file.space, linked);
  bool names_types = file.d_types.empty();
  for (const binary::Symbol& type : file.d_types) {
    names_types |= !runtimes::d::type_name(memory, {file.module.get(), type.address}).empty();
    runtimes::d::associative_array_name(memory, {file.module.get(), type.address});
    runtimes::d::read_call_site(
        memory, {file.module.get(), file.module->file->code_range().end - type.address % 9973});
  }
  saboteur = nullptr;
  return names_types && findings.allocators.size() + findings.collectors.size() > 0;
}

const RuntimeFile& runtime_file(size_t number) {
  static std::map<size_t, RuntimeFile> files;
  RuntimeFile& file = files[number];
  if (file.module) return file;
  file.module = load_module(sample_path(kRuntimeFiles[number]), 0, file.space);
  file.module->file->for_each_symbol([&, seen = 0](const binary::Symbol& symbol) mutable {
    const bool is_type =
        symbol.name.find("TypeInfo_") != std::string::npos && symbol.name.ends_with("6__initZ");
    if (is_type && seen++ % 16 == 0) file.d_types.push_back(symbol);
  });
  Saboteur counter;
  require(examine(file, counter), "an intact file is recognised");
  file.reads = counter.reads;
  return file;
}

Seeds runtime_seeds() {
  Seeds seeds;
  for (size_t number = 0; number < std::size(kRuntimeFiles); number++)
    seeds.push_back(packed(uint8_t(number)));
  return seeds;
}

// The first byte chooses the file, and each pair after it stands for one piece of damage.
bool run_runtimes(Bytes bytes) {
  binary::ByteReader input(bytes);
  const RuntimeFile& file = runtime_file(input.read<uint8_t>() % std::size(kRuntimeFiles));
  Saboteur by;
  while (input.remaining() > 0) {
    std::minstd_rand random(
        std::hash<std::string_view>()(text_of(input.take(std::min<size_t>(2, input.remaining())))));
    Damage harm{static_cast<uint32_t>(random()), static_cast<uint32_t>(random()),
                static_cast<uint8_t>(random())};
    const bool is_extreme = random() % 2 == 0;
    for (uint8_t& byte : harm.bytes) byte = is_extreme ? 0xff : static_cast<uint8_t>(random());
    by.damage.emplace(harm.read % file.reads, harm);
  }
  return by.damage.empty() || examine(file, by);
}

}  // namespace

const FuzzTarget kRuntimes{"runtimes", runtime_seeds, run_runtimes};

}  // namespace allocprof::fuzz

// NOLINTBEGIN(bugprone-reserved-identifier): the linker's --wrap chooses these names.
extern "C" ssize_t __real_pread(int fd, void* into, size_t size, off_t offset);
extern "C" ssize_t __wrap_pread(int fd, void* into, size_t size, off_t offset) {
  using allocprof::fuzz::saboteur;
  const ssize_t got = __real_pread(fd, into, size, offset);
  if (got > 0 && saboteur != nullptr)
    saboteur->on_read({static_cast<uint8_t*>(into), static_cast<size_t>(got)});
  return got;
}
// NOLINTEND(bugprone-reserved-identifier)
