#include "daemon/inject/remote_objects.h"

#include <fmt/format.h>
#include <link.h>

#include <climits>
#include <cstring>

namespace allocprof::inject {
namespace {

constexpr size_t kMostObjects = 8192;  // Ends the walk of a list that is a circle.

// The program's bias is wherever the kernel put its headers, less where they say that they are.
gate::ObjectPlace place_of_program(RemoteMemory& memory) {
  gate::ObjectPlace place{0, memory.auxiliary_value(AT_PHDR), memory.auxiliary_value(AT_PHNUM)};
  RemoteObject(memory, place).for_each_segment([&](const Elf64_Phdr& segment, const gate::Range&) {
    if (segment.p_type == PT_PHDR) place.bias = place.headers - segment.p_vaddr;
  });
  return place;
}

gate::ObjectPlace place_of_library(RemoteMemory& memory, uint64_t bias) {
  const auto header = memory.read<Elf64_Ehdr>(bias);
  if (std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0) return {};
  return {bias, bias + header.e_phoff, header.e_phnum};
}

std::string read_object_name(RemoteMemory& memory, uint64_t address) {
  std::string name;
  for (uint64_t i = 0; i < PATH_MAX; ++i) {
    const char c = memory.read<char>(address + i);
    if (c == 0) break;
    name += c >= ' ' && c <= '~' ? c : '?';
    if (c == '/') name.clear();
  }
  return name.substr(0, 80);
}

}  // namespace

Result<std::vector<NamedObject>> list_objects(RemoteMemory& memory) {
  if (memory.auxiliary_value(AT_PHENT) != sizeof(Elf64_Phdr)) return fail("it is not a 64-bit program");
  if (memory.auxiliary_value(AT_BASE) == 0) return fail("it is linked statically");
  std::vector<NamedObject> objects;
  objects.push_back({"the program", RemoteObject(memory, place_of_program(memory))});
  const auto record = memory.read<r_debug>(objects.front().object.debug_record());
  if (record.r_map == nullptr) return fail("its dynamic linker shows no list of libraries", EAGAIN);
  const auto read_link = [&](const link_map* link) {
    return memory.read<link_map>(reinterpret_cast<uint64_t>(link));
  };
  size_t count = 0;
  for (link_map link = read_link(record.r_map); link.l_next != nullptr;) {
    if (++count > kMostObjects) return fail(fmt::format("it has more than {} libraries", kMostObjects));
    link = read_link(link.l_next);
    const RemoteObject object(memory, place_of_library(memory, link.l_addr));
    const std::string name = read_object_name(memory, reinterpret_cast<uint64_t>(link.l_name));
    if (object.dynamic() != 0 && object.dynamic() == reinterpret_cast<uint64_t>(link.l_ld)) {
      objects.push_back({name, object});
    } else if (record.r_state == r_debug::RT_CONSISTENT) {
      // Otherwise it is half loaded and will bind to the gate by itself, or half unloaded.
      return fail(fmt::format("the headers of {} are not where it was loaded", name), EAGAIN);
    }
  }
  return objects;
}

gate::Range spare_code(const RemoteObject& object) {
  const uint64_t code_end = object.code().end;
  const uint64_t page_end = (code_end + gate::kPageBytes - 1) & -gate::kPageBytes;
  bool shares_page = false;
  object.for_each_segment([&](const Elf64_Phdr& segment, const gate::Range& range) {
    shares_page |= segment.p_type == PT_LOAD && range.start < page_end && range.end > code_end;
  });
  return shares_page ? gate::Range{} : gate::Range{(code_end + 7) & -uint64_t{8}, page_end};
}

}  // namespace allocprof::inject
