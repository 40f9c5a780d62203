// Heaps that no runtime covers. Naming them keeps a profile without them from passing for complete. One that
// is not known here shows only by its growth: see daemon/ingest/unseen_growth.h.
#include <fmt/core.h>

#include <algorithm>

#include "daemon/runtimes/constants.h"
#include "daemon/runtimes/runtime.h"

namespace allocprof::runtimes {
namespace {

// A runtime that maps its own heap. A file holds it if any one of the three marks is there.
struct OwnHeap {
  std::string_view name;
  std::string_view symbol;
  std::string_view library;  // The start of its soname.
  std::string_view section;
  bool is_collected = true;
};

constexpr OwnHeap kOwnHeaps[] = {
    {.name = "Go", .section = ".go.buildinfo"},
    {.name = "Java", .library = "libjvm.so"},
    {.name = "V8", .symbol = "_ZN2v82V810GetVersionEv"},
    {.name = "SpiderMonkey", .library = "libmozjs"},
    {.name = "JavaScriptCore", .symbol = "JSGarbageCollect"},
    {.name = ".NET", .library = "libcoreclr.so"},
    {.name = "Mono", .symbol = "mono_gc_collect"},
    {.name = "Boehm GC", .symbol = "GC_gcollect"},
    {.name = "LuaJIT", .symbol = "luaJIT_setmode"},
    {.name = "Erlang", .symbol = "enif_alloc"},
    {.name = "Julia", .symbol = "ijl_gc_collect"},
    {.name = "Haskell", .symbol = "hs_perform_gc"},
    {.name = "PHP", .symbol = "_emalloc", .is_collected = false},
    {.name = "TBB", .library = "libtbbmalloc.so", .is_collected = false},
};

// Two messages that an allocator has and its callers have not. Each is written here without its first
// letter, so that allocprofd is not itself taken to hold them all.
struct Messages {
  std::string_view name;
  std::pair<char, std::string_view> first, second;
};

constexpr Messages kMessages[] = {
    {"jemalloc", {'<', "jemalloc>: "}, {'I', "nvalid conf pair"}},
    {"tcmalloc", {'B', "ytes in page heap freelist"}, {'B', "ytes in central cache freelist"}},
    {"mimalloc", {'m', "imalloc: warning: "}, {'m', "imalloc: error: "}},
    {"V8", {'V', "8.GCScavenger"}, {'V', "8.GCCompactor"}},
};

std::string heap_gap(std::string_view name) { return fmt::format("The {} heap is not covered.", name); }

void add_own_heap(std::string_view name, Findings& findings) {
  findings.gaps.push_back(heap_gap(name));
  findings.uncovered_runtime = name;
}

// Each of them gives pages back with madvise, which few other files use. Those are spared the search.
bool may_hide_allocator(const binary::ElfFile& file) {
  return file.needed_libraries().empty() || !file.find_relocations({"madvise"}).empty();
}

void find_stripped(const binary::ElfFile& file, bool is_cpython, Findings& findings) {
  const auto whole = [](const auto& message) { return message.first + std::string(message.second); };
  std::vector<std::string> texts;
  for (const Messages& messages : kMessages)
    texts.insert(texts.end(), {whole(messages.first), whole(messages.second)});
  const auto found = find_constants(file, texts);
  for (const auto& [name, first, second] : kMessages) {
    if (!found.contains(whole(first)) || !found.contains(whole(second))) continue;
    if (std::ranges::count(findings.allocators, name, &Allocator::name) != 0) continue;
    // CPython's own mimalloc holds only what is counted as Python's objects.
    if (name == "mimalloc" && is_cpython) continue;
    if (name == "V8") {
      add_own_heap(name, findings);
      continue;
    }
    findings.uncovered_runtime = name;
    findings.gaps.push_back(
        fmt::format("The {} heap is not covered: it is linked into {} without the symbols to probe; run a "
                    "build that is not stripped.",
                    name, file.path()));
  }
}

void recognise_uncovered(const binary::ElfFile& file, Findings& findings) {
  std::vector<std::string_view> names{"malloc", "free", "PyObject_Malloc"};
  for (const OwnHeap& heap : kOwnHeaps) names.push_back(heap.symbol);
  const std::vector<binary::Symbol> symbols = file.find_symbols(names);
  const auto defines = [&](std::string_view name) {
    return !name.empty() && std::ranges::count(symbols, name, &binary::Symbol::name) != 0;
  };
  const std::string soname = file.soname();
  const bool had_gaps = !findings.gaps.empty();
  for (const OwnHeap& heap : kOwnHeaps) {
    if (defines(heap.symbol) || (!heap.library.empty() && soname.starts_with(heap.library)) ||
        (!heap.section.empty() && file.has_section(heap.section))) {
      add_own_heap(heap.name, findings);
    }
  }
  // A gap that is there already may be that of an allocator which was recognised, and could not be probed.
  if (findings.uncovered_runtime.empty() && !had_gaps && may_hide_allocator(file))
    find_stripped(file, defines("PyObject_Malloc"), findings);

  // Older dynamic loaders export a malloc that serves only until libc's is ready.
  if (!findings.allocators.empty() || !findings.gaps.empty() || soname.starts_with("ld-linux")) return;
  if (defines("malloc") && defines("free"))
    findings.gaps.push_back(fmt::format("{} has a malloc of its own, which is not covered.", file.path()));
}

}  // namespace

Runtime uncovered_runtime() {
  Runtime runtime{.recognise = recognise_uncovered,
                  .traits = {.wrapper_prefixes = {"runtime."},
                             .collector_functions = {"runtime."},
                             .collector_libraries = {"libjvm.so"}}};
  for (const OwnHeap& heap : kOwnHeaps) {
    if (heap.is_collected) runtime.traits.uncovered_heaps.push_back(heap_gap(heap.name));
  }
  return runtime;
}

}  // namespace allocprof::runtimes
