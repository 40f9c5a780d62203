#include "profile/formats/html/packed_stacks.h"

#include <absl/strings/escaping.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <span>

#include "profile/formats/exports.h"
#include "profile/formats/html/table_entries.h"
#include "profile/formats/json_text.h"
#include "profile/model/doubted_lines.h"
#include "profile/model/short_names.h"
#include "profile/model/stack_walk.h"
#include "profile/views/diff.h"

namespace allocprof::profile {
namespace {

// Numbers each distinct value, in the order in which they come.
template <class Value>
class Numbering {
 public:
  uint32_t number_of(const Value& value) {
    const auto [entry, added] = numbers_.try_emplace(value, values_.size());
    if (added) values_.push_back(value);
    return entry->second;
  }
  const std::vector<Value>& values() const { return values_; }

 private:
  std::vector<Value> values_;
  std::map<Value, uint32_t> numbers_;
};

// The effects of windows as bits; then the interval, and the lost events, of what is allocated and what is
// live.
using Quality = std::tuple<uint32_t, std::array<float, 2>, std::array<float, 2>>;

Quality quality_of(const WindowEffects& effects, const Amount& allocated, const Amount& live) {
  const uint32_t bits = (effects.scaled ? 1 : 0) | (effects.lower_bound ? 2 : 0) |
                        (effects.has_unknown_live ? 4 : 0) | (effects.has_known_live ? 8 : 0);
  return {bits, {allocated.interval, live.interval}, {allocated.lost, live.lost}};
}

// As in a tally, what may have been missed at a stack puts both of its figures in doubt.
Quality quality_of(const Scope& scope, const Scope::Member& member, const Sample& sample,
                   const Amount& amount) {
  Amount live{.interval = static_cast<float>(scope.profile().health.live_table_threshold_bytes())};
  live.allow_for(amount);
  constexpr uint32_t kLineInDoubt = 16;
  Quality quality = quality_of(scope.window_effects(member, sample), amount, member.holds ? live : Amount());
  if (is_line_doubted(scope.profile().labels[sample.type])) std::get<0>(quality) |= kLineInDoubt;
  return quality;
}

std::string quality_fields(const Quality& quality) {
  const auto& [effects, interval, lost] = quality;
  return fmt::format(R"("effects":{},"interval":{},"lost":{})", effects, json_list(interval, json_number),
                     json_list(lost, json_number));
}

class StackPacker {
 public:
  static constexpr uint32_t kLive = 1, kBase = 2, kPeak = 4;
  struct Row {
    uint32_t stack = 0;
    uint32_t kind = 0;
    uint32_t group = 0;
    uint32_t type = 0;
    uint32_t quality = 0;
    Amount amount;
  };

  explicit StackPacker(bool is_comparison) : is_comparison_(is_comparison), table_(texts_, is_comparison) {}

  void append_rows(const Scope& scope, uint32_t side, std::vector<Row>& rows) {
    const Profile& profile = scope.profile();
    std::vector<uint32_t> holder_groups;
    holder_groups.reserve(profile.holder_sets.size());
    for (std::vector<uint32_t> images : profile.holder_sets) {
      std::erase_if(images, [&](uint32_t id) { return !scope.member(id).holds; });
      holder_groups.push_back(groups_.number_of(images));
    }
    absl::flat_hash_map<uint32_t, uint32_t> image_groups;
    for (const Sample& sample : profile.samples) {
      const auto add = [&](const Scope::Member& member, uint32_t kind, uint32_t holders,
                           const Amount& figure) {
        const auto [own, is_new] = image_groups.try_emplace(sample.image);
        if (is_new) own->second = groups_.number_of({sample.image});
        const Amount amount = scope.sized(sample, figure);
        rows.push_back({sample.stack, kind, holders == 0 ? own->second : holder_groups[holders],
                        texts_.number_of(type_name(profile.labels[sample.type])),
                        qualities_.number_of(quality_of(scope, member, sample, amount)), amount});
      };
      const Scope::Share share = scope.share(sample);
      if (share.allocator && !sample.allocated.empty() && side != kPeak)
        add(*share.allocator, side, 0, sample.allocated);
      if (share.holder && !(sample.live.empty() && sample.unknown.empty()))
        add(*share.holder, side | kLive, sample.holders, sample.live);
    }
  }

  // `rows` have the stacks of the scope's profile.
  Result<> put_rows(const Scope& scope, std::vector<Row> rows) {
    // Neighbours in the stack table tend to share their callers.
    std::ranges::sort(rows, {},
                      [](const Row& row) { return std::tie(row.stack, row.kind, row.group, row.type); });
    const Profile& profile = scope.profile();
    SiteFinder sites(profile, scope.selection());
    std::vector<uint32_t> name_of_function(profile.symbols->functions.size());
    std::vector<uint32_t> frames;
    for (auto first = rows.begin(); first != rows.end();) {
      const auto last =
          std::find_if(first, rows.end(), [&](const Row& row) { return row.stack != first->stack; });
      list_functions(profile, first->stack, frames);
      for (uint32_t& frame : frames) {
        uint32_t& name = name_of_function[frame];
        if (name == 0) name = frame_name(profile.symbols->functions[frame].name);
        frame = name;
      }
      if (frames.empty()) frames.push_back(texts_.number_of("[no stack]"));
      put_frames(frames);
      put_entries(sites, {first, last});
      put_figures({first, last});
      if (frame_count_ > kMaxHtmlFrames) {
        return fail(
            "the stacks pass 100 million frames, too many for a page; choose a process, or export pprof",
            EFBIG);
      }
      first = last;
    }
    table_.finish_profile(sites);
    return {};
  }

  std::string finish() {
    for (const TableEntries::Entry& entry : table_.entries()) {
      for (const uint32_t text : {entry.name, entry.place, entry.remark}) put(text);
    }
    const auto short_json = [](const std::string& name) {
      const std::string brief = without_template_arguments(name);
      return brief == name ? std::string("0") : json_string(brief);
    };
    const auto group_json = [](const auto& images) { return fmt::format("[{}]", fmt::join(images, ",")); };
    const auto quality_json = [](const Quality& quality) { return "{" + quality_fields(quality) + "}"; };
    return fmt::format(
        R"({{"names":{},"short_names":{},"groups":{},"qualities":{},"stacks":{},"frames":{},"listed":{},)"
        R"("rows":{},"entries":{},"bytes":"{}"}})",
        json_list(texts_.texts(), json_string), json_list(texts_.texts(), short_json),
        json_list(groups_.values(), group_json), json_list(qualities_.values(), quality_json), stack_count_,
        frame_count_, listed_count_, row_count_, table_.entries().size(), absl::Base64Escape(bytes_));
  }

 private:
  uint32_t frame_name(std::string_view name) {
    return texts_.number_of(name.empty() ? "[unknown]" : is_comparison_ ? stable_name(name) : name);
  }

  void put_frames(const std::vector<uint32_t>& frames) {
    const size_t shared = std::ranges::mismatch(frames, previous_).in1 - frames.begin();
    put(shared);
    put(frames.size() - shared);
    for (const uint32_t name : std::span(frames).subspan(shared)) put(name);
    previous_ = frames;
    frame_count_ += frames.size();
    ++stack_count_;
  }

  void put_entries(SiteFinder& sites, std::span<const Row> rows) {
    std::pair<double, double> size;
    for (const Row& row : rows) {
      if (!(row.kind & kPeak)) (row.kind & kLive ? size.first : size.second) += row.amount.bytes;
    }
    for (const wire::Grouping by : {wire::BY_SITE, wire::BY_FUNCTION, wire::BY_FILE}) {
      table_.list(sites, rows.front().stack, by, size, listed_);
      put(listed_.size());
      for (const uint32_t entry : listed_) put(entry);
      listed_count_ += listed_.size();
    }
  }

  void put_figures(std::span<const Row> rows) {
    put(rows.size());
    for (const Row& row : rows) {
      for (const uint32_t number : {row.kind, row.group, row.type, row.quality}) put(number);
      const uint64_t key = combine_keys(row.stack, ++row_count_);
      const double deviation = std::sqrt(std::max(row.amount.variance, 0.0));
      for (const double figure : {row.amount.objects, row.amount.bytes, deviation})
        put(std::max<int64_t>(round_unbiased(figure * kFixedPoint, key), 0));
    }
  }

  void put(uint64_t value) {
    for (; value > 0x7f; value >>= 7) bytes_.push_back(static_cast<char>(value | 0x80));
    bytes_.push_back(static_cast<char>(value));
  }

  bool is_comparison_;
  TextTable texts_;
  TableEntries table_;
  Numbering<std::vector<uint32_t>> groups_;
  Numbering<Quality> qualities_;
  std::vector<uint32_t> previous_;
  std::vector<uint32_t> listed_;
  std::string bytes_;
  size_t stack_count_ = 0;
  size_t frame_count_ = 0;
  size_t listed_count_ = 0;
  size_t row_count_ = 0;
};

}  // namespace

std::string sum_json(const Group& sum, bool with_figures) {
  const std::string quality = quality_fields(quality_of(sum.windows, sum.allocated, sum.live));
  if (!with_figures) return "{" + quality + "}";
  const auto pair = [&sum](double Amount::* field) {
    return json_list(std::array{sum.allocated.*field, sum.live.*field}, json_number);
  };
  return fmt::format(R"({{{},"objects":{},"bytes":{},"variance":{}}})", quality, pair(&Amount::objects),
                     pair(&Amount::bytes), pair(&Amount::variance));
}

Result<std::string> pack_stacks(const PageSides& sides) {
  StackPacker packer(sides.base != nullptr);
  std::vector<StackPacker::Row> rows, base_rows;
  packer.append_rows(sides.now, 0, rows);
  if (sides.peak) packer.append_rows(*sides.peak, StackPacker::kPeak, rows);
  if (sides.base) packer.append_rows(*sides.base, StackPacker::kBase, base_rows);
  return packer.put_rows(sides.now, std::move(rows))
      .and_then([&] { return sides.base ? packer.put_rows(*sides.base, std::move(base_rows)) : Result<>(); })
      .map([&] { return packer.finish(); });
}

}  // namespace allocprof::profile
