#include "daemon/inspect/scan/inspection.h"

#include <fmt/format.h>

#include "base/units.h"
#include "daemon/inspect/memory/snapshot.h"
#include "daemon/inspect/scan/recheck.h"
#include "daemon/inspect/scan/roots.h"
#include "daemon/inspect/walkers/other_heaps.h"

namespace allocprof::inspect {
namespace {

std::string size_text(uint64_t bytes) { return format_size(static_cast<double>(bytes)); }

std::string escaped_start(Reader& reader, const Block& block) {
  constexpr uint64_t kShownBytes = 64;
  uint64_t end = block.start + std::min(block.size, kShownBytes);
  while (end > block.start && reader.number<uint8_t>(end - 1) == 0) end--;
  std::string text;
  for (uint64_t at = block.start; at < end; at++) {
    const auto byte = reader.number<uint8_t>(at);
    const bool is_plain = byte >= ' ' && byte <= '~' && byte != '\\';
    text += is_plain ? std::string(1, static_cast<char>(byte)) : fmt::format("\\x{:02x}", byte);
  }
  return text;
}

class Inspector {
 public:
  Inspector(MemorySource& source, const InspectOptions& options, Layout layout)
      : source_(source), options_(options), layout_(std::move(layout)), changes_(layout_.pages) {}

  Inspection run() && {
    take_snapshot();
    const RangeSet pages = layout_.pages.with(snapshot_.pages);
    Reader reader(source_, pages, &snapshot_, on_fetch());
    start_stage("listing blocks", layout_.private_pages.bytes());
    Listing listing = list_blocks(source_, layout_, reader);

    Constants constants(source_, layout_.pages);
    CppClasses classes(constants);
    const auto python = PythonObjects::open(source_, constants, listing.blocks);
    if (!python) warn("Python's objects are not told by type: {}.", python.error().message);
    PythonObjects* objects = python ? python->get() : nullptr;
    start_stage("following pointers", layout_.pages.bytes());
    BlockGraph graph(listing, reader, classes, objects);
    if (!graph.is_whole()) doubt("it has too many pointers to follow");

    const Roots roots(source_, layout_, listing, pages, snapshot_.threads);
    if (options_.on_progress) options_.on_progress("finding holders", 0);
    Marker marker(graph);
    mark_from_roots(roots, {source_, layout_, listing, snapshot_.threads, reader, constants, objects},
                    marker);
    describe_unlisted(listing, roots, reader, classes);
    settle_unmarked(listing, marker);
    add_groups(marker);
    if (options_.with_contents) add_contents(graph, reader);

    result_.allocators = listing.totals;
    result_.pause_nanos = source_.longest_pause_nanos();
    result_.group_numbers = std::move(graph).take_group_numbers();
    result_.table = std::move(listing.blocks);
    return std::move(result_);
  }

 private:
  template <class... Values>
  void warn(fmt::format_string<Values...> format, Values&&... values) {
    result_.warnings.push_back(fmt::format(format, std::forward<Values>(values)...));
  }

  // Gives a reason why nothing can be called lost. The first is the one that is told.
  void doubt(const std::string& reason) {
    if (result_.doubt.empty()) result_.doubt = reason;
  }

  void start_stage(std::string_view name, uint64_t bytes) {
    stage_ = name;
    stage_pages_ = std::max<uint64_t>(bytes / kPageSize, 1);
    fetched_pages_ = 0;
  }

  Reader::OnFetch on_fetch() {
    return [this](uint64_t address, const Page* page) {
      constexpr uint64_t kPagesBetweenReports = 4096;
      changes_.note(address, page);
      if (++fetched_pages_ % kPagesBetweenReports == 0 && options_.on_progress)
        options_.on_progress(
            stage_, std::min(1.0, static_cast<double>(fetched_pages_) / static_cast<double>(stage_pages_)));
    };
  }

  void hash_pages(std::string_view stage) {
    start_stage(stage, layout_.pages.bytes());
    Reader reader(source_, layout_.pages, nullptr, on_fetch());
    for_each_page(layout_.pages, [&](uint64_t address) { reader.page(address); });
  }

  void refresh_layout() {
    if (auto layout = source_.layout()) layout_ = std::move(*layout);
  }

  void take_snapshot() {
    const uint64_t time_before = source_.processor_nanos();
    hash_pages("reading");
    if (source_.processor_nanos() != time_before) {
      refresh_layout();
      hash_pages("finding the busy pages");
    }
    RangeSet stacks, globals;
    for (const process::Area& area : layout_.areas) {
      if (!layout_.is_stack(area)) continue;
      layout_.pages.for_each_piece(area.start, area.end,
                                   [&](uint64_t start, uint64_t end) { stacks.add(start, end); });
    }
    for (const LoadedFile& file : source_.files()) {
      layout_.pages.for_each_piece(file.range.start, file.range.end,
                                   [&](uint64_t start, uint64_t end) { globals.add(start, end); });
    }
    // Even the quiet pages of a small process are copied, in case they change a moment later.
    const bool is_small = layout_.private_pages.bytes() <= kMostSnapshotBytes;
    const bool has_run = source_.processor_nanos() != time_before;
    const RangeSet wanted[] = {stacks, changes_.changed_among(layout_.private_pages), globals,
                               is_small && has_run ? layout_.private_pages : RangeSet(),
                               changes_.changed_among(layout_.pages)};
    if (auto snapshot = source_.take_snapshot(wanted)) {
      snapshot_ = std::move(*snapshot);
      for_each_page(snapshot_.pages,
                    [this](uint64_t address) { changes_.note(address, snapshot_.find(address)); });
    } else {
      doubt("its registers could not be read: " + snapshot.error().message);
    }
    refresh_layout();
  }

  bool has_changed_since_start() const {
    return changes_.first_pages().without(layout_.pages).bytes() != 0 ||
           changes_.changed_among(layout_.pages).bytes() != 0;
  }

  void settle_unmarked(const Listing& listing, Marker& marker) {
    const bool is_running = has_changed_since_start();
    if (layout_.swapped_bytes != 0) {
      result_.is_complete = false;
      doubt(
          fmt::format("{} of its memory is swapped out, and is not read", size_text(layout_.swapped_bytes)));
    }
    if (layout_.skipped_bytes != 0)
      doubt(fmt::format("{} of its memory lies in mappings too large to read",
                        size_text(layout_.skipped_bytes)));
    if (std::ranges::any_of(layout_.areas,
                            [](const process::Area& area) { return area.name.ends_with("[io_uring]"); }))
      doubt("it uses io_uring, whose pending requests hold pointers that cannot be read");
    if (listing.is_cut_short || (listing.first_damage != 0 && !is_running))
      doubt("its heap seems to be damaged");
    if (result_.doubt.empty() && is_running && marker.has_unmarked()) {
      const auto on_pass = [this](uint64_t bytes) { start_stage("testing what seems lost", bytes); };
      const auto rechecked = recheck_unmarked(
          {source_, listing, layout_.pages, snapshot_, changes_, on_pass, on_fetch()}, marker);
      if (!rechecked) doubt(rechecked.error().message);
    }
    if (changes_.has_unreadable_page()) doubt("some of its pages cannot be read");

    std::vector<std::string> damage = describe_damage(listing, is_running);
    if (!source_.is_alive()) {
      result_.doubt = "the process ended while it was read";
      damage = {
          "The process ended, or started another program, while it was read, so the figures are partial."};
    }
    result_.is_complete &= damage.empty();
    result_.warnings.insert(result_.warnings.end(), damage.begin(), damage.end());
    if (!result_.doubt.empty()) {
      warn("Nothing is called unreachable, since {}.", result_.doubt);
      const Marker::Way root = marker.root("(no holder was seen)", Marker::Reach::kUndecided);
      for (BlockTable::Index block = 0; block < listing.blocks.size(); block++) {
        marker.mark(root, block);
        marker.spread();
      }
    }
    result_.is_held = marker.marks();
    marker.mark_rest_as_lost();
  }

  // Of a heap that cannot be listed, its size and the vtables in it can still be had.
  void describe_unlisted(const Listing& listing, const Roots& roots, Reader& reader, CppClasses& classes) {
    constexpr uint64_t kLeastNotedBytes = 4 << 20;  // Any process has some: the loader's, and dead stacks.
    constexpr size_t kMostClasses = 20;
    constexpr uint64_t kFewestObjects = 10;
    const RangeSet unlisted = roots.others.within(layout_.private_pages);
    result_.unlisted_bytes = unlisted.bytes();
    std::vector<std::string_view> names;
    for (const OtherHeap& heap : find_other_heaps(source_.files(), listing)) names.push_back(heap.name);
    const bool lists_any = std::ranges::any_of(listing.totals, &AllocatorTotals::is_present);
    const bool is_much =
        result_.unlisted_bytes >= std::max(kLeastNotedBytes, layout_.private_pages.bytes() / 10);
    if (names.empty() && lists_any && !is_much) return;
    result_.is_complete = false;
    if (names.empty()) {
      warn("{} of anonymous memory is in no heap of glibc, jemalloc 5 or CPython, and so is in no group.",
           size_text(result_.unlisted_bytes));
    } else {
      warn("The heap of {} cannot be listed, so {} of anonymous memory is in no group.",
           fmt::format("{}", fmt::join(names, " and ")), size_text(result_.unlisted_bytes));
    }
    std::map<std::string_view, uint64_t> counts;
    for (const RangeSet::Run& run : unlisted.runs()) {
      reader.for_each_word(run.start, run.end, [&](uint64_t, uint64_t value) {
        if (const std::string* name = classes.class_of(value)) counts[*name]++;
      });
    }
    auto& objects = result_.unlisted_objects;
    for (const auto& [name, count] : counts) {
      if (count >= kFewestObjects) objects.emplace_back(name, count);
    }
    std::ranges::sort(objects, std::greater(), &std::pair<std::string, uint64_t>::second);
    objects.resize(std::min(objects.size(), kMostClasses));
  }

  void add_groups(const Marker& marker) {
    constexpr auto kLost = static_cast<size_t>(Marker::Reach::kLost);
    std::vector<Marker::GroupReach> reaches = marker.summarize();
    for (size_t at = 0; at < reaches.size(); at++) {
      const auto number = static_cast<GroupNumber>(at);
      const Group& group = marker.graph().groups()[number];
      if (group.blocks == 0) continue;
      Marker::GroupReach& reach = reaches[at];
      const Share share{group.bytes, group.blocks, reach.bytes[kLost], reach.blocks[kLost],
                        reach.bytes[static_cast<size_t>(Marker::Reach::kUndecided)]};
      result_.groups.push_back({share, number, group.name(), group.kind, group.smallest, group.largest,
                                std::move(reach.holders), std::move(reach.lost_holders)});
      for (const auto figure : {&Share::bytes, &Share::blocks, &Share::unreachable_bytes,
                                &Share::unreachable_blocks, &Share::undecided_bytes}) {
        result_.*figure += share.*figure;
      }
    }
    std::ranges::sort(result_.groups, std::greater(), &Share::bytes);
  }

  // The examples are spread over a group's lost blocks or, if it has none, over all.
  void add_contents(const BlockGraph& graph, Reader& reader) {
    constexpr uint64_t kExamples = 3;
    std::vector<std::pair<InspectedGroup*, uint64_t>> seen(graph.groups().size());
    for (InspectedGroup& group : result_.groups) seen[group.number].first = &group;
    for (BlockTable::Index block = 0; block < graph.blocks().size(); block++) {
      auto& [group, count] = seen[graph.group_of(block)];
      const bool wants_lost = group->unreachable_blocks > 0;
      if (group->kind == Group::Kind::kZeros || (wants_lost && result_.is_held[block])) continue;
      if (count++ % ((wants_lost ? group->unreachable_blocks : group->blocks) / kExamples + 1) == 0)
        group->contents.push_back(escaped_start(reader, graph.blocks()[block]));
    }
  }

  MemorySource& source_;
  const InspectOptions& options_;
  Layout layout_;
  PageChanges changes_;
  Snapshot snapshot_;
  Inspection result_;

  std::string_view stage_;
  uint64_t stage_pages_ = 1;
  uint64_t fetched_pages_ = 0;
};

}  // namespace

std::optional<Inspection::Place> Inspection::place_of(uint64_t address) const {
  const BlockTable::Index block = table.find(address);
  if (block == BlockTable::kNone) return std::nullopt;
  return Place{group_numbers[block], !is_held[block], table[block].size};
}

Result<Inspection> inspect(MemorySource& source, const InspectOptions& options) {
  return source.layout().map(
      [&](Layout&& layout) { return Inspector(source, options, std::move(layout)).run(); });
}

}  // namespace allocprof::inspect
