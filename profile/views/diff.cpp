#include "profile/views/diff.h"

#include <algorithm>
#include <cmath>

#include "profile/model/sites.h"
#include "profile/model/summary.h"

namespace allocprof::profile {
namespace {

Amount signed_amount(const Amount& amount, double sign) {
  return {amount.objects * sign, amount.bytes * sign, amount.variance,
          amount.waste * sign,   amount.interval,     amount.lost};
}

bool is_no_change(const Amount& amount) {
  return std::abs(amount.bytes) < 0.5 && std::abs(amount.objects) < 0.5;
}

class Differ {
 public:
  void add(const Scope& scope, double sign, std::string_view side) {
    const Profile& source = scope.profile();
    if (source.symbols->traits) symbols_.traits = source.symbols->traits;
    const std::vector<uint32_t> nodes = merge_stacks(source);
    sample_of_node_.resize(result_.stacks.size());
    for (const Sample& sample : source.samples) {
      const auto [allocator, holder] = scope.share(sample);
      if (!allocator && !holder) continue;
      uint32_t& number = sample_of_node_[nodes[sample.stack]];
      if (number == 0) {
        result_.samples.push_back({.stack = nodes[sample.stack]});
        number = static_cast<uint32_t>(result_.samples.size());
      }
      Sample& sum = result_.samples[number - 1];
      if (allocator) sum.allocated += signed_amount(scope.sized(sample, sample.allocated), sign);
      if (holder) sum.live += signed_amount(scope.sized(sample, sample.live), sign);
    }
    const wire::Summary summary = summarize(scope);
    result_.sample_bytes =
        std::max<uint64_t>({result_.sample_bytes, summary.sample_bytes(), !summary.exact()});
    for (const std::string& warning : summary.warnings())
      result_.health.add_warnings(std::string(side) + ": " + warning);
  }

  Profile finish() && {
    std::erase_if(result_.samples, [](const Sample& sample) {
      return is_no_change(sample.allocated) && is_no_change(sample.live);
    });
    result_.symbols = std::make_shared<Symbols>(std::move(symbols_));
    return std::move(result_);
  }

 private:
  uint32_t merge_line(const Symbols& source, const Location& location, const Line& line) {
    const Function& function = source.functions[line.function];
    const std::string_view name = stable_name(function.name);
    const auto [entry, added] = locations_.try_emplace(text_key(name), symbols_.locations.size());
    if (!added) return entry->second;
    Location& merged = symbols_.locations.emplace_back(
        Location{.address = entry->second + uint64_t{1}, .lines = {{entry->second, line.line}}});
    symbols_.functions.push_back({std::string(name), function.system_name, function.file});
    if (location.mapping != Location::kNoMapping) {
      const Mapping& mapping = source.mappings[location.mapping];
      const auto [known, is_new] = mappings_.try_emplace(mapping.path, symbols_.mappings.size());
      if (is_new) symbols_.mappings.push_back({.path = mapping.path, .is_program = mapping.is_program});
      merged.mapping = known->second;
    }
    return entry->second;
  }

  uint32_t callee_of(uint32_t caller, uint32_t location) {
    // Most nodes have one callee, which directly follows them: only the others need the hash table.
    StackTree& stacks = result_.stacks;
    uint32_t callee = caller + 1;
    if (callee < stacks.size() && (stacks[callee].caller != caller || stacks[callee].location != location))
      callee = branches_.try_emplace(uint64_t{caller} << 32 | location, stacks.size()).first->second;
    if (callee == stacks.size()) stacks.push_back({location, caller});
    return callee;
  }

  // Returns the merged node for each of the source's. Inlined functions become frames of their own.
  std::vector<uint32_t> merge_stacks(const Profile& source) {
    const Symbols& symbols = *source.symbols;
    std::vector<uint32_t> merged;
    std::vector<size_t> starts{0};
    for (const Location& location : symbols.locations) {
      for (const Line& line : location.lines) merged.push_back(merge_line(symbols, location, line));
      starts.push_back(merged.size());
    }
    std::vector<uint32_t> nodes(source.stacks.size());
    for (size_t node = 1; node < nodes.size(); ++node) {
      const auto [location, caller] = source.stacks[node];
      nodes[node] = nodes[caller];
      for (size_t at = starts[location + 1]; at > starts[location]; --at)
        nodes[node] = callee_of(nodes[node], merged[at - 1]);
    }
    return nodes;
  }

  Profile result_;
  Symbols symbols_;
  absl::flat_hash_map<uint64_t, uint32_t> locations_;
  absl::flat_hash_map<std::string, uint32_t> mappings_;
  absl::flat_hash_map<uint64_t, uint32_t> branches_;
  std::vector<uint32_t> sample_of_node_;  // Samples are numbered from 1; 0 is none.
};

}  // namespace

std::string_view stable_name(std::string_view function) {
  if (function.starts_with("0x")) return "[unknown]";
  for (const std::string_view suffix :
       {"+0x", " [clone ", ".constprop.", ".isra.", ".part.", ".lto_priv.", ".llvm."}) {
    function = function.substr(0, function.find(suffix, 1));
  }
  if (function.ends_with(".cold")) function.remove_suffix(5);
  return function;
}

Profile diff(const Scope& before, const Scope& after) {
  Differ differ;
  differ.add(after, 1, "after");
  differ.add(before, -1, "before");
  Profile result = std::move(differ).finish();
  result.start_unix_nanos = before.profile().time_unix_nanos;
  result.time_unix_nanos = after.profile().time_unix_nanos;
  return result;
}

Profile change_since(const Profile& baseline, Profile now) {
  absl::flat_hash_map<uint32_t, uint32_t> parents;
  for (const wire::Image& image : baseline.images) parents[image.id()] = image.parent();
  const auto is_listed = [&](uint32_t id) {
    return std::ranges::binary_search(now.images, id, {}, &wire::Image::id);
  };
  const auto first_set = static_cast<uint32_t>(now.holder_sets.size());
  now.holder_sets.insert(now.holder_sets.end(), baseline.holder_sets.begin(), baseline.holder_sets.end());
  now.samples.reserve(now.samples.size() + baseline.samples.size());
  for (Sample sample : baseline.samples) {
    // An image that has been folded since counts under an ancestor.
    for (size_t steps = 0; steps < parents.size() && sample.image != 0 && !is_listed(sample.image); ++steps) {
      sample.image = parents[sample.image];
      sample.ended = sample.ended || sample.holders == 0;
    }
    if (sample.holders != 0) sample.holders += first_set;
    // The later total includes the samples of the earlier one, so their variance cancels too.
    sample.allocated = signed_amount(sample.allocated, -1);
    sample.allocated.variance *= -1;
    sample.live = signed_amount(sample.live, -1);
    sample.unknown = {};
    now.samples.push_back(sample);
  }
  now.start_unix_nanos = baseline.time_unix_nanos;
  return now;
}

}  // namespace allocprof::profile
