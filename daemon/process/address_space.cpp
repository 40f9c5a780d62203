#include "daemon/process/address_space.h"

#include <algorithm>

namespace allocprof::process {

bool AddressSpace::map(Mapping mapping) {
  if (mapping.start >= mapping.end) return false;
  const Mapping* old = find(mapping.start);
  const bool is_new = old == nullptr || old->module->id != mapping.module->id;
  const auto first = std::ranges::upper_bound(mappings_, mapping.start, {}, &Mapping::end);
  const auto last = std::ranges::lower_bound(mappings_, mapping.end, {}, &Mapping::start);

  std::vector<Mapping> pieces;
  if (first != last && first->start < mapping.start) {
    pieces.push_back({first->start, mapping.start, first->file_offset, first->module});
  }
  const uint64_t end = mapping.end;
  pieces.push_back(std::move(mapping));
  if (first != last && std::prev(last)->end > end) {
    const Mapping& cut = *std::prev(last);
    pieces.push_back({end, cut.end, cut.file_offset + (end - cut.start), cut.module});
  }
  mappings_.insert(mappings_.erase(first, last), pieces.begin(), pieces.end());
  return is_new;
}

const Mapping* AddressSpace::find(uint64_t address) const {
  const auto found = std::ranges::upper_bound(mappings_, address, {}, &Mapping::end);
  return found != mappings_.end() && found->start <= address ? &*found : nullptr;
}

}  // namespace allocprof::process
