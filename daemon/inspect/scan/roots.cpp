#include "daemon/inspect/scan/roots.h"

#include <fmt/core.h>

#include "base/text.h"
#include "daemon/binary/demangle.h"

namespace allocprof::inspect {
namespace {

class RootMarker {
 public:
  using Index = BlockTable::Index;

  RootMarker(const RootContext& context, Marker& marker)
      : context_(context), marker_(marker), graph_(marker.graph()) {}

  void mark_python_globals() {
    for (const uint64_t module : graph_.python_modules()) {
      for (const PythonObjects::Global& global : context_.python->globals_of(module)) {
        // A module that another has imported is a root of its own.
        if (!std::ranges::binary_search(graph_.python_modules(), global.value))
          mark(global.value, [&](Index) { return marker_.root(global.name); });
      }
    }
    marker_.spread();
  }

  void mark_globals(const RangeSet& globals) {
    // The program's own come first.
    for (const bool is_program : {true, false}) {
      for (const LoadedFile& file : context_.source.files()) {
        if (file.is_program != is_program) continue;
        globals.for_each_piece(file.range.start, file.range.end, [&](uint64_t start, uint64_t end) {
          mark_words(start, end,
                     [&](uint64_t address, Index block) { return global_at(file, address, block); });
        });
      }
    }
    marker_.spread();
  }

  void mark_threads(const RangeSet& stacks) {
    for (const ThreadState& thread : context_.threads) {
      const Marker::Way root = marker_.root(fmt::format("the stack of thread {}", thread.id));
      if (const process::Area* area = context_.layout.area_at(thread.stack_pointer)) {
        stacks.for_each_piece(area->start, area->end, [&](uint64_t start, uint64_t end) {
          mark_words(start, end, [&](uint64_t, Index) { return root; });
        });
      }
      for (const uint64_t value : thread.registers) {
        mark(value, [&](Index) { return root; });
        // Inside malloc or free, glibc may have only the address of a chunk's header.
        const Index chunk = graph_.blocks().find(value + 16);
        if (chunk != BlockTable::kNone && graph_.blocks()[chunk].start == value + 16 &&
            graph_.blocks()[chunk].allocator == Allocator::kGlibc) {
          marker_.mark(root, chunk);
        }
      }
    }
    marker_.spread();
  }

  void mark_others(const RangeSet& others) {
    for (const RangeSet::Run& run : others.runs()) {
      for (uint64_t page = run.start; page < run.end; page = page_of(page) + kPageSize) {
        std::optional<Marker::Way> root;
        mark_words(page, std::min(run.end, page_of(page) + kPageSize), [&](uint64_t, Index) {
          if (!root) root = marker_.root(name_of_memory(page));
          return *root;
        });
      }
    }
    for (const uint64_t value : context_.source.words_in_kernel())
      mark(value, [&](Index) { return marker_.root("the kernel (an epoll event or a timer)"); });
    for (const uint64_t value : context_.listing.words_in_tables)
      mark(value, [&](Index) { return marker_.root("the allocator"); });
    marker_.spread();
  }

  // These are cycles that await a collection, or objects whose count of references was never lowered.
  void mark_tracked_objects() {
    const Marker::Way root = marker_.root("only Python's garbage collector");
    for (Index block = 0; block < graph_.blocks().size(); block++) {
      if (!graph_.is_tracked(block)) continue;
      marker_.mark(root, block);
      marker_.spread();
    }
  }

 private:
  // A root is named only once it turns out to hold something.
  template <class FindRoot>
  void mark(uint64_t pointer, const FindRoot& find_root) {
    const Index block = graph_.blocks().find(pointer);
    if (block != BlockTable::kNone && !marker_.is_marked(block) && !graph_.is_collectors_link(block, pointer))
      marker_.mark(find_root(block), block);
  }

  template <class FindRoot>
  void mark_words(uint64_t start, uint64_t end, const FindRoot& find_root) {
    context_.reader.for_each_word(start, end, [&](uint64_t address, uint64_t value) {
      mark(value, [&](Index block) { return find_root(address, block); });
    });
  }

  // Without symbols, nearby pointers to one kind of block are taken for one array.
  Marker::Way global_at(const LoadedFile& file, uint64_t address, Index block) {
    constexpr uint64_t kLargestStride = 256;
    const binary::Symbol* symbol = context_.constants.symbol_at(file, address);
    const bool is_same = last_.address != 0 && symbol == last_.symbol &&
                         (symbol != nullptr || (address - last_.address <= kLargestStride &&
                                                graph_.group_of(block) == last_.group));
    if (!is_same) {
      last_.root = marker_.root(
          symbol == nullptr ? Constants::offset_name(file, address)
          : file.is_program
              ? printable(binary::display_name(symbol->name))
              : fmt::format("{} in {}", printable(binary::display_name(symbol->name)), file.name));
    }
    last_ = {address, symbol, graph_.group_of(block), last_.root};
    return last_.root;
  }

  std::string name_of_memory(uint64_t address) const {
    // Thread-local variables lie just below the thread pointer, and the thread's own record just above.
    constexpr uint64_t kNearby = 2 * kPageSize;
    const process::Area* area = context_.layout.area_at(address);
    if (area == nullptr) return "memory that has since been unmapped";
    if (context_.layout.is_stack(*area)) return context_.threads.empty() ? "a stack" : "an unused stack";
    for (const ThreadState& thread : context_.threads) {
      if (!area->is_file && page_of(thread.thread_pointer) + kPageSize - page_of(address) <= kNearby)
        return fmt::format("the thread-local data of thread {}", thread.id);
    }
    return area->name.empty() ? fmt::format("the anonymous mapping at {:#x}", area->start)
                              : "the mapping " + printable(area->name);
  }

  const RootContext& context_;
  Marker& marker_;
  const BlockGraph& graph_;
  struct {
    uint64_t address = 0;
    const binary::Symbol* symbol = nullptr;
    GroupNumber group = 0;
    Marker::Way root = 0;
  } last_;
};

// Coroutines and threads can share a mapping, so only a thread's own stack is known to be dead below it.
bool is_own_stack(const Layout& layout, const process::Area& area, const ThreadState& thread,
                  std::span<const ThreadState> threads) {
  constexpr uint64_t kLargestRecord = 16 << 10;  // glibc puts the thread's record at the very top.
  const auto is_inside = [&](const ThreadState& other) {
    return other.stack_pointer >= area.start && other.stack_pointer < area.end;
  };
  return layout.is_stack(area) && std::ranges::count_if(threads, is_inside) == 1 &&
         (area.name == "[stack]" || area.end - thread.thread_pointer <= kLargestRecord);
}

}  // namespace

Roots::Roots(MemorySource& source, const Layout& layout, const Listing& listing, const RangeSet& pages,
             std::span<const ThreadState> threads) {
  constexpr uint64_t kRedZoneBytes = 128;  // A function may use this much below the stack pointer.
  std::vector<RangeSet::Run> dead, live;
  for (const ThreadState& thread : threads) {
    const process::Area* area = layout.area_at(thread.stack_pointer);
    if (area == nullptr || !is_own_stack(layout, *area, thread, threads)) continue;
    const uint64_t lowest = std::max(area->start, (thread.stack_pointer - kRedZoneBytes) & -kWordBytes);
    // Stacks with their guards inside them merge, so there this one ends at the first page that is absent.
    uint64_t bottom = area->start;
    if (area->has_guard_pages)
      pages.for_each_gap(area->start, lowest, [&](uint64_t, uint64_t end) { bottom = end; });
    dead.push_back({bottom, lowest});
    live.push_back({lowest, area->end});
  }
  RangeSet files;
  for (const LoadedFile& file : source.files()) files = files.with(file.data);
  const RangeSet all = pages.without(listing.claimed).without(RangeSet::of(std::move(dead)));
  const RangeSet outside_files = all.without(files);
  globals = all.without(outside_files);
  others = outside_files.without(RangeSet::of(std::move(live)));
  stacks = outside_files.without(others);
}

void mark_from_roots(const Roots& roots, const RootContext& context, Marker& marker) {
  RootMarker from(context, marker);
  if (context.python != nullptr) from.mark_python_globals();
  from.mark_globals(roots.globals);
  from.mark_threads(roots.stacks);
  from.mark_others(roots.others);
  if (context.python != nullptr) from.mark_tracked_objects();
}

}  // namespace allocprof::inspect
