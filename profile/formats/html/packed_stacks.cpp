#include "profile/formats/html/packed_stacks.h"

#include <absl/strings/escaping.h>
#include <fmt/format.h>

#include <cmath>
#include <map>
#include <span>

#include "profile/formats/exports.h"
#include "profile/formats/json_text.h"
#include "profile/model/sites.h"
#include "profile/model/stack_walk.h"

namespace allocprof::profile {
namespace {

class StackPacker {
 public:
  Result<> add(const Scope& scope, bool is_base) {
    const Profile& profile = scope.profile();
    const std::vector<Row> rows = rows_of(scope, is_base ? kBase : 0);
    std::vector<uint32_t> name_of_function(profile.symbols->functions.size());
    std::vector<uint32_t> frames;
    for (auto first = rows.begin(); first != rows.end();) {
      const auto last =
          std::find_if(first, rows.end(), [&](const Row& row) { return row.stack != first->stack; });
      list_functions(profile, first->stack, frames);
      for (uint32_t& frame : frames) {
        uint32_t& name = name_of_function[frame];
        if (name == kNoStack) name = intern(profile.symbols->functions[frame].name);
        frame = name;
      }
      if (frames.empty()) frames.push_back(kNoStack);
      put_stack(frames, {first, last});
      if (frame_count_ > kMaxHtmlFrames) {
        return fail(
            "the stacks pass 100 million frames, too many for a page; choose a process, or export pprof",
            EFBIG);
      }
      first = last;
    }
    return {};
  }

  std::string json() const {
    const auto list_images = [](const auto* images) { return fmt::format("[{}]", fmt::join(*images, ",")); };
    return fmt::format(R"({{"names":{},"groups":{},"stacks":{},"frames":{},"rows":{},"bytes":"{}"}})",
                       json_list(names_, json_string), json_list(groups_, list_images), stack_count_,
                       frame_count_, row_count_, absl::Base64Escape(bytes_));
  }

 private:
  static constexpr uint32_t kNoStack = 0;
  static constexpr uint32_t kLive = 1, kBase = 2;
  struct Row {
    uint32_t stack = 0;
    uint32_t kind = 0;
    uint32_t group = 0;
    Amount amount;
  };

  // The rows are sorted by stack, since neighbours in the stack table tend to share their callers.
  std::vector<Row> rows_of(const Scope& scope, uint32_t kind) {
    std::vector<uint32_t> holder_groups;
    for (std::vector<uint32_t> images : scope.profile().holder_sets) {
      std::erase_if(images, [&](uint32_t id) { return !scope.member(id).holds; });
      holder_groups.push_back(group_of(images));
    }
    std::vector<Row> rows;
    for (const Sample& sample : scope.profile().samples) {
      const auto [allocator, holder] = scope.share(sample);
      if (allocator && !sample.allocated.empty())
        rows.push_back({sample.stack, kind, group_of({sample.image}), scope.sized(sample, sample.allocated)});
      if (!holder || sample.live.empty() || scope.window_effects(*holder, sample).has_unknown_live) continue;
      const uint32_t group = sample.holders == 0 ? group_of({sample.image}) : holder_groups[sample.holders];
      rows.push_back({sample.stack, kind | kLive, group, scope.sized(sample, sample.live)});
    }
    std::ranges::sort(rows, {}, &Row::stack);
    return rows;
  }

  uint32_t group_of(const std::vector<uint32_t>& images) {
    const auto [entry, added] = group_numbers_.try_emplace(images, groups_.size());
    if (added) groups_.push_back(&entry->first);
    return entry->second;
  }

  uint32_t intern(std::string_view name) {
    const auto [entry, added] = name_numbers_.try_emplace(name, names_.size());
    if (added) names_.push_back(name);
    return entry->second;
  }

  void put_stack(const std::vector<uint32_t>& frames, std::span<const Row> rows) {
    const size_t shared = std::ranges::mismatch(frames, previous_).in1 - frames.begin();
    put(shared);
    put(frames.size() - shared);
    for (const uint32_t name : std::span(frames).subspan(shared)) put(name);
    put(rows.size());
    for (const Row& row : rows) {
      put(row.kind);
      put(row.group);
      const uint64_t key = combine_keys(row.stack, ++row_count_);
      for (const double figure : {row.amount.objects, row.amount.bytes})
        put(std::max<int64_t>(round_unbiased(figure, key), 0));
      put(round_unbiased(std::round(std::sqrt(std::max(row.amount.variance, 0.0))), key));
    }
    previous_ = frames;
    frame_count_ += frames.size();
    ++stack_count_;
  }

  void put(uint64_t value) {
    for (; value > 0x7f; value >>= 7) bytes_.push_back(static_cast<char>(value | 0x80));
    bytes_.push_back(static_cast<char>(value));
  }

  std::vector<std::string_view> names_{"[no stack]"};
  absl::flat_hash_map<std::string_view, uint32_t> name_numbers_;
  std::vector<const std::vector<uint32_t>*> groups_;
  std::map<std::vector<uint32_t>, uint32_t> group_numbers_;
  std::vector<uint32_t> previous_;
  std::string bytes_;
  size_t stack_count_ = 0;
  size_t frame_count_ = 0;
  size_t row_count_ = 0;
};

}  // namespace

Result<std::string> pack_stacks(const Scope& scope, const Scope* base) {
  StackPacker packer;
  return packer.add(scope, false)
      .and_then([&] { return base ? packer.add(*base, true) : Result<>(); })
      .map([&] { return packer.json(); });
}

}  // namespace allocprof::profile
