#include "daemon/runtimes/python/objects.h"

#include <algorithm>
#include <bit>
#include <cstring>

namespace allocprof::runtimes::python {
namespace {

// Py_TPFLAGS_*
constexpr uint64_t kManagedWeakref = 1 << 3, kManagedDict = 1 << 4, kReady = 1 << 12, kHaveGc = 1 << 14,
                   kUnicodeSubclass = 1 << 28;

// What the collector's links and the pointers to a dictionary and weak references take before the object.
uint64_t prefix_bytes(const Build& build, uint64_t flags) {
  const uint64_t managed = build.minor >= 12   ? kManagedDict | kManagedWeakref
                           : build.minor == 11 ? kManagedDict
                                               : 0;
  return ((flags & kHaveGc) != 0 && !build.is_free_threaded ? 16 : 0) + ((flags & managed) != 0 ? 16 : 0);
}

// A buffer that was written only in part may keep an earlier tenant's type, but has a pointer before that.
bool has_plausible_count(const Build& build, const uint64_t* object) {
  if (!build.is_free_threaded) return object[0] >> 32 == 0 || object[0] >> 48 != 0;  // 3.14 has flags on top.
  const auto shared = static_cast<int64_t>(object[2]);
  return shared > INT32_MIN && shared < INT32_MAX;
}

bool fits_size(const ap_python_type& type, uint64_t object_bytes) {
  // From 3.13 an instance's attributes follow it, up to 30 of them.
  constexpr uint64_t kInlineValueBytes = 512;
  return type.item_size != 0 || (type.flags & kUnicodeSubclass) != 0 ||
         object_bytes <= type.basic_size + kInlineValueBytes;
}

// The table of a dictionary states its own size. Two thirds of its slots have an entry.
bool is_table_of_dict(const Build& build, const ap_python_block& block, uint64_t size) {
  const auto is_size = [&](uint64_t bytes) { return size >= bytes && size - bytes < 16; };
  const uint64_t shape = block.words[1];
  if (block.words[0] >> 32 != 0) return false;
  if (build.minor <= 10) {
    if (shape < 8 || !std::has_single_bit(shape) || shape >> 32 != 0) return false;
    return is_size(40 + shape * (shape <= 0xff ? 1 : shape <= 0xffff ? 2 : 4) + shape * 2 / 3 * 24);
  }
  const uint64_t log_slots = shape & 255, log_index_bytes = shape >> 8 & 255, kind = shape >> 16 & 255;
  if (log_slots < 3 || log_index_bytes < log_slots || log_index_bytes > 40) return false;
  return is_size(32 + (uint64_t{1} << log_index_bytes) +
                 (uint64_t{2} << log_slots) / 3 * (kind == 0 ? 24 : 16));
}

}  // namespace

Contents contents_of(const Build& build, const ap_python_block& block, uint64_t size, bool was_cleared) {
  const uint64_t header = build.layout.at.PyVarObject.ob_size;
  // From 3.14 a free list is linked through the counts of its objects.
  const bool count_may_be_link = was_cleared && build.minor >= 14 && !build.is_free_threaded;
  for (uint64_t place = 0; place < AP_PYTHON_OBJECT_PLACES; place++) {
    const ap_python_type& type = block.types[place];
    const uint64_t offset = place * AP_PYTHON_PLACE_BYTES;
    if ((type.flags & kReady) == 0 || type.name[0] == 0 || prefix_bytes(build, type.flags) != offset ||
        size < offset + header || !fits_size(type, size - offset))
      continue;
    if (count_may_be_link ||
        has_plausible_count(build, reinterpret_cast<const uint64_t*>(block.words) + offset / 8))
      return {{type.name, strnlen(type.name, sizeof type.name)}, true, offset};
  }
  // Before 3.14 the free list of floats is linked through their types. A buffer not yet filled is all zeros.
  const auto word = [&](uint64_t offset) { return block.words[offset / 8]; };
  if (was_cleared && build.minor < 14 && size == header + 8 && word(header - 16) == 0 &&
      (word(header - 8) != 0 || word(header) != 0))
    return {"float", true};
  return {is_table_of_dict(build, block, size) ? "(table of dict)" : ""};
}

ap_python_type ObjectReader::type_at(uint64_t address) {
  if (ap_python_may_be_pointer(address) == 0) return {};
  if (const auto known = types_.find(address); known != types_.end()) return known->second;
  const ap_python_offsets& at = build_.layout.at;
  const uint64_t metatype = read_(address + at.PyVarObject.ob_type);
  if (ap_python_may_be_pointer(metatype) == 0 ||
      ap_python_is_metatype(read_(metatype + at.PyTypeObject.tp_flags)) == 0)
    return {};
  ap_python_type type{.flags = read_(address + at.PyTypeObject.tp_flags),
                      .basic_size = read_(address + at.PyTypeObject.tp_basicsize),
                      .item_size = read_(address + at.PyTypeObject.tp_itemsize)};
  // Whole words are read from aligned addresses, so that none crosses into a page that is not mapped.
  const uint64_t name = read_(address + at.PyTypeObject.tp_name);
  for (uint64_t i = 0, word = read_(name - name % 8); i + 1 < sizeof type.name; i++) {
    const uint64_t within = (name + i) % 8;
    if (within == 0 && i != 0) word = read_(name + i);
    type.name[i] = static_cast<char>(word >> within * 8);
    if (type.name[i] == 0) break;
  }
  return types_[address] = type;
}

Contents ObjectReader::identify(uint64_t block, uint64_t size, bool was_cleared) {
  ap_python_block head{};
  for (uint64_t word = 0; word < std::min<uint64_t>(AP_PYTHON_HEAD_WORDS, size / 8); word++)
    head.words[word] = read_(block + word * 8);
  for (uint64_t place = 0; place < AP_PYTHON_OBJECT_PLACES; place++) {
    const uint64_t word = (place * AP_PYTHON_PLACE_BYTES + build_.layout.at.PyVarObject.ob_type) / 8;
    if (word < AP_PYTHON_HEAD_WORDS) head.types[place] = type_at(head.words[word]);
  }
  return contents_of(build_, head, size, was_cleared);
}

}  // namespace allocprof::runtimes::python
