#include "profile/model/wrapper_evidence.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>

#include "profile/model/wrappers.h"

namespace allocprof::profile {
namespace {

// An ordinary constructor has up to three or four callers, and is a better site than they are.
constexpr size_t kManyCallers = 5;
// An allocator reaches malloc through a helper or two. Looking further would find frames that it only
// interrupted, or called back.
constexpr int kMaxAllocatorDepth = 2;

// The trail as it is at this call. A call to the allocator itself starts a new one.
WrapperEvidence::Trail trail_at(const CallFlow& flow, WrapperEvidence::Trail trail) {
  if (!trail.is_leaf && !flow.has(CallFlow::kCallsAllocator)) return trail;
  return {.is_leaf = false, .sizes = flow.size_arguments};
}

// Returns the parameters that the size comes from, as CallFlow::sources does.
uint8_t size_sources(const CallFlow& flow, const WrapperEvidence::Trail& trail) {
  if (trail.gives_block && flow.carved != 0 && !flow.has(CallFlow::kCarvesPool)) return flow.carved;
  uint8_t sources = 0;
  for (size_t number = 0; number < CallFlow::kArguments; ++number) {
    if (trail.sizes >> number & 1) sources |= flow.sources[number];
  }
  const bool passes_data = trail.sizes == 0 && trail.size_varies && flow.sources[0] != 0;
  return passes_data ? CallFlow::kCallersData : sources;
}

}  // namespace

WrapperEvidence::Trail WrapperEvidence::past(uint32_t node, Trail trail) const {
  const CallFlow& flow = location_of(node).flow;
  trail = trail_at(flow, trail);
  const uint8_t sources = size_sources(flow, trail);
  const bool gives_block = trail.gives_block && flow.has(CallFlow::kMayReturnResult);
  if (!gives_block && flow.has(CallFlow::kCarvesPool)) return {false, true, true, flow.carved};
  return {false, gives_block, sources != 0, static_cast<uint8_t>(sources & CallFlow::kAnyParameter)};
}

// A caller that only returns the result leaves the question to its own caller.
bool WrapperEvidence::is_result_used(uint32_t node) const {
  constexpr int kMaxCallers = 4;
  for (int count = 0; count < kMaxCallers && (node = profile_.stacks[node].caller) != 0; ++count) {
    const CallFlow& flow = location_of(node).flow;
    if (flow.has(CallFlow::kUsesResult)) return true;
    if (!flow.has(CallFlow::kMayReturnResult)) return false;
  }
  return false;
}

// "void leak(size_t n) { kept = malloc(n); }" also ends with the block in rax, so something more must show
// that it is meant.
bool WrapperEvidence::returns_block(uint32_t node) const {
  const Location& location = location_of(node);
  const Function& function = function_of(location);
  return location.flow.has(CallFlow::kMayReturnResult) &&
         (location.flow.has(CallFlow::kReturnsResult) || function.has_allocator_type ||
          is_result_used(node) ||
          (location.flow.has(CallFlow::kOnlyTestsResult) && sounds_like_allocator(function.name)));
}

bool WrapperEvidence::is_pool(uint32_t node) {
  const Location& location = location_of(node);
  return location.flow.has(CallFlow::kCarvesPool) && is_result_used(node) &&
         uses_malloc(function_of(location).name) &&
         (sounds_like_allocator(function_of(location).name) || has_many_callers(node));
}

bool WrapperEvidence::is_inside_allocator(uint32_t node) {
  uint32_t caller = profile_.stacks[node].caller;
  // A stripped library exports its malloc wrapper, but not the static function through which that calls
  // malloc.
  if (caller != 0 && ranks_.of(profile_.stacks[node].location).is_unnamed &&
      ranks_.of(profile_.stacks[caller].location).is_malloc_wrapper &&
      location_of(caller).mapping == location_of(node).mapping)
    return true;
  for (int depth = 0; caller != 0 && depth < kMaxAllocatorDepth;
       ++depth, caller = profile_.stacks[caller].caller) {
    if (ranks_.of(profile_.stacks[caller].location).is_allocator || is_pool(caller)) return true;
  }
  return false;
}

bool WrapperEvidence::is_wrapper(uint32_t node, Trail trail) {
  if (is_inside_allocator(node) || is_pool(node)) return true;
  const Location& location = location_of(node);
  const CallFlow& flow = location.flow;
  const std::string& name = function_of(location).name;
  // Another tool's file has no machine code to go by.
  if (!flow.has(CallFlow::kIsKnown))
    return sounds_like_allocator(name) && uses_malloc(name) && has_many_callers(node);
  trail = trail_at(flow, trail);
  const uint8_t sources = size_sources(flow, trail);
  const bool returns = trail.gives_block && returns_block(node);
  if ((!returns && (sources == 0 || flow.has(CallFlow::kKeepsResult))) || !uses_malloc(name)) return false;
  if (returns && ((sources & CallFlow::kAnyParameter) != 0 || (sources != 0 && sounds_like_allocator(name))))
    return true;
  return has_many_callers(node);
}

bool WrapperEvidence::has_many_callers(uint32_t node) {
  if (functions_.empty()) count_callers();
  return callers_[functions_[profile_.stacks[node].location]].size() == kManyCallers;
}

// It reads all of the profile's stacks and no sample, so the answer does not depend on the selection, the
// moment or what is live.
void WrapperEvidence::count_callers() {
  const std::vector<Location>& locations = profile_.symbols->locations;
  absl::flat_hash_map<std::pair<uint32_t, uint64_t>, uint32_t> numbers;
  functions_.reserve(locations.size());
  for (const Location& location : locations) {
    const auto function =
        location.flow.has(CallFlow::kIsKnown)
            ? std::pair(location.mapping, location.address - location.flow.offset_in_function)
            : std::pair(Location::kNoMapping, uint64_t{location.lines.back().function});
    functions_.push_back(numbers.try_emplace(function, numbers.size()).first->second);
  }
  callers_.resize(numbers.size());
  for (size_t node = 1; node < profile_.stacks.size(); ++node) {
    const auto [location, above] = profile_.stacks[node];
    std::vector<uint32_t>& callers = callers_[functions_[location]];
    if (above == 0 || callers.size() == kManyCallers) continue;
    const uint32_t caller = functions_[profile_.stacks[above].location];
    if (caller != functions_[location] && std::ranges::count(callers, caller) == 0) callers.push_back(caller);
  }
}

}  // namespace allocprof::profile
