#include "daemon/inspect/scan/python_objects.h"

#include "base/text.h"
#include "daemon/inspect/walkers/other_heaps.h"
#include "daemon/runtimes/python/objects.h"

namespace allocprof::inspect {

Result<std::unique_ptr<PythonObjects>> PythonObjects::open(MemorySource& source, Constants& constants,
                                                           const BlockTable& blocks) {
  const LoadedFile* file = find_python(source.files());
  if (file == nullptr) return nullptr;
  if (file->elf() == nullptr) return fail(file->name + " cannot be opened");
  const auto build = runtimes::python::identify_build(*file->elf());
  if (!build) return fail(build.error());
  std::unique_ptr<PythonObjects> python(new PythonObjects(constants, blocks));
  python->minor_ = build->minor;
  python->is_free_threaded_ = build->is_free_threaded;
  python->objects_ = std::make_unique<runtimes::python::ObjectReader>(
      *build, [self = python.get()](uint64_t address) { return self->read_for_identity(address); });
  return python;
}

PythonObjects::PythonObjects(Constants& constants, const BlockTable& blocks)
    : constants_(constants), blocks_(blocks) {}
PythonObjects::~PythonObjects() = default;

// Testing whether each pointer leads to a type would read the heap at random. A small block is none.
uint64_t PythonObjects::read_for_identity(uint64_t address) {
  constexpr uint64_t kSmallestType = 400;
  if (address - head_address_ < head_.size_bytes()) return head_[(address - head_address_) / kWordBytes];
  for (size_t at = 1; at < head_.size(); at += 2) {
    if (head_[at] + kWordBytes != address) continue;
    const BlockTable::Index block = blocks_.find(address);
    if (block != BlockTable::kNone && blocks_[block].size < kSmallestType) return 0;
  }
  return constants_.word(address);
}

PythonObjects::Identity PythonObjects::identify(const Block& block, std::span<const uint64_t> head) {
  head_address_ = block.start;
  head_ = head;
  runtimes::python::Contents contents = objects_->identify(block.start, block.size);
  Identity identity{std::move(contents.type), 0,
                    contents.is_object ? block.start + contents.object_offset : 0};
  if (contents.is_object && !is_free_threaded_ && contents.object_offset >= kLinkBytes &&
      head[(contents.object_offset - kLinkBytes) / kWordBytes] != 0) {
    identity.links = identity.object - kLinkBytes;
  }
  return identity;
}

// Returns the text of a str that could be a variable's or a module's name.
std::string PythonObjects::read_name(uint64_t string) {
  constexpr uint64_t kTypeFlags = 168, kIsString = 1 << 28;  // tp_flags, Py_TPFLAGS_UNICODE_SUBCLASS
  constexpr uint64_t kState = 32, kCompactAscii = 0x60;
  constexpr size_t kLongestName = 200;
  if ((constants_.word(constants_.word(string + 8) + kTypeFlags) & kIsString) == 0 ||
      (constants_.word(string + kState) & kCompactAscii) != kCompactAscii) {
    return "";
  }
  return printable(constants_.text(string + (minor_ <= 11 ? 48 : 40), kLongestName));
}

std::vector<PythonObjects::Global> PythonObjects::globals_of(uint64_t module) {
  // PyModuleObject.md_dict, PyDictObject.ma_keys, and then PyDictKeysObject, in which the entries follow the
  // indices. An entry ends in its key and its value.
  const uint64_t keys = is_free_threaded_ ? 0 : constants_.word(constants_.word(module + 16) + 32);
  const BlockTable::Index table = blocks_.find(keys);
  if (table == BlockTable::kNone) return {};
  const uint64_t shape = constants_.word(keys + 8);
  const bool is_old = minor_ <= 10;
  const uint64_t index_bytes = !is_old         ? uint64_t{1} << (shape >> 8 & 63)
                               : shape <= 0xff ? shape
                                               : shape * (shape <= 0xffff ? 2 : 4);
  const uint64_t entry_bytes = is_old || (shape >> 16 & 0xff) == 0 ? 24 : 16;
  uint64_t count = constants_.word(keys + (is_old ? 32 : 24));
  std::string module_name = "(module)";
  std::vector<Global> globals;
  for (uint64_t end = keys + (is_old ? 40 : 32) + index_bytes + entry_bytes;
       count > 0 && end > keys && end <= blocks_[table].end(); count--, end += entry_bytes) {
    Global global{read_name(constants_.word(end - 16)), constants_.word(end - 8)};
    if (global.name == "__name__") module_name = read_name(global.value);
    // Those such as __builtins__ are the interpreter's, and lead to everything.
    if (!global.name.empty() && !(global.name.starts_with("__") && global.name.ends_with("__")))
      globals.push_back(std::move(global));
  }
  for (Global& global : globals) global.name = module_name + "." + global.name;
  return globals;
}

}  // namespace allocprof::inspect
