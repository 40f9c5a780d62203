#include "daemon/runtimes/registry.h"

#include "bpf/core/events.h"

namespace allocprof::runtimes {

uint8_t Registry::number_of(const std::string& name, SizeRule real_size) {
  const std::lock_guard lock(mutex_);
  for (size_t number = 0; number < names_.size(); number++) {
    if (names_[number] == name && (real_size == nullptr || size_rules_[number] == real_size))
      return static_cast<uint8_t>(number);
  }
  // The numbers from here up stand for sources of pages and for the gate.
  if (names_.size() >= AP_OBJECT_ALLOCATOR) return 0;
  size_rules_[names_.size()] = real_size;
  names_.push_back(name);
  return static_cast<uint8_t>(names_.size() - 1);
}

std::vector<std::string> Registry::names() const {
  const std::lock_guard lock(mutex_);
  return names_;
}

void Registry::set_collectors(uint32_t module, const Collectors& collectors) {
  const std::lock_guard lock(mutex_);
  absl::erase_if(collectors_, [](const auto& entry) { return entry.second.expired(); });
  collectors_[module] = collectors;
  has_collectors_ = true;
}

Registry::Collectors Registry::collectors_in(uint32_t module) const {
  const std::lock_guard lock(mutex_);
  const auto found = collectors_.find(module);
  return found == collectors_.end() ? nullptr : found->second.lock();
}

}  // namespace allocprof::runtimes
