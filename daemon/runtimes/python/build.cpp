#include "daemon/runtimes/python/build.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>
#include <type_traits>

#include "daemon/runtimes/interpreter/machine_code.h"
#include "daemon/runtimes/python/versions.h"

namespace allocprof::runtimes::python {
namespace {

static_assert(std::has_unique_object_representations_v<ap_python_layout>);

constexpr std::string_view kVariables[] = {"_PyRuntime", "PyCode_Type"};

struct Release {
  std::array<uint32_t, 3> numbers{};  // All 0 if they were not found.
  bool is_preview = false;            // Layouts change until the first release candidate.
};

Release release_of(const interpreter::MachineCode& code) {
  if (const binary::Symbol symbol = code.symbol("Py_Version"); !symbol.name.empty()) {
    const auto hex = static_cast<uint32_t>(code.word_at(symbol.address));
    return {{hex >> 24, hex >> 16 & 255, hex >> 8 & 255}, (hex >> 4 & 15) < 0xc};
  }
  // Before 3.11 there is only the text that this function formats.
  for (const interpreter::MachineInstruction& instruction : code.disassemble("Py_GetVersion")) {
    const std::string text = code.string_at(instruction.second.value);
    Release release;
    const char* next = text.c_str();
    const auto take_number = [&](uint32_t& number) {
      const auto [end, error] = std::from_chars(next, text.c_str() + text.size(), number);
      next = end + (*end == '.' ? 1 : 0);
      return error == std::errc();
    };
    if (!std::ranges::all_of(release.numbers, take_number)) continue;
    release.is_preview = *next == 'a' || *next == 'b';
    return release;
  }
  return {};
}

// These objects have kept their fields, which follow a header that is longer in free-threaded builds.
void add_basic_objects(Build& build, uint64_t object_header) {
  const auto after = [&](uint64_t bytes) { return static_cast<uint16_t>(object_header + bytes); };
  const bool has_wide_copy = build.minor <= 11;  // A string could also hold itself as wchar_t.
  ap_python_offsets& at = build.layout.at;
  at.PyVarObject = {.ob_type = static_cast<uint16_t>(object_header - 8), .ob_size = after(0)};
  at.PyTypeObject = {.tp_name = after(8),
                     .tp_basicsize = after(16),
                     .tp_itemsize = after(24),
                     .tp_dealloc = after(32),
                     .tp_flags = after(152)};
  at.PyBytesObject = {.ob_sval = after(16)};
  at.PyASCIIObject = {.length = after(0),
                      .state = after(16),
                      .size = after(has_wide_copy ? 32 : 24),
                      .kind_bit = static_cast<uint16_t>(build.is_free_threaded && build.minor >= 14 ? 8 : 2)};
  at.PyCompactUnicodeObject = {.size = after(has_wide_copy ? 56 : 40)};
}

// A build's options can move fields, so a few small accessors must agree with the version's row.
Result<> take_fixed_offsets(const interpreter::MachineCode& code, const FixedVersion& version, Build& build) {
  const ap_python_offsets& at = build.layout.at = version.offsets;
  add_basic_objects(build, 16);
  // Compilers fold an offset into an address, and turn a subtraction into an addition.
  const auto either = [&](std::string_view function, uint64_t number, uint64_t other) {
    return interpreter::LayoutCheck{function, {code.uses(function, {other}) ? other : number}};
  };
  const uint64_t head = at.PyRuntimeState.interpreters_head, instructions = at.PyCodeObject.co_code_adaptive;
  std::vector<interpreter::LayoutCheck> checks{
      either("PyInterpreterState_Head", head, code.symbol("_PyRuntime").address + head),
      {"PyInterpreterState_ThreadHead", {at.PyInterpreterState.threads_head}},
      {build.minor <= 10 ? "PyFrame_GetLineNumber" : "PyFrame_GetLasti",
       {at.PyInterpreterFrame.f_code, at.PyInterpreterFrame.prev_instr}}};
  if (build.minor >= 11) checks.push_back(either("PyFrame_GetLasti", instructions, -instructions));
  return code.check(checks);
}

Result<> take_debug_offsets(const interpreter::MachineCode& code, const DescribedVersion& version,
                            Build& build) {
  std::array<uint64_t, 64> words{};
  const auto bytes = code.file().read(code.symbol("_PyRuntime").address, sizeof words);
  if (!bytes || std::memcmp(bytes->data(), "xdebugpy", 8) != 0) return fail("it has no debug offsets");
  std::memcpy(words.data(), bytes->data(), sizeof words);
  const auto word = [&](uint32_t part, uint32_t field) { return static_cast<uint16_t>(words[part + field]); };
  build.is_free_threaded = words[2] != 0;
  const bool copies_code = build.is_free_threaded && build.minor >= 14;
  const uint32_t thread = version.thread_state, frame = version.interpreter_frame, unit = version.code_object;

  ap_python_offsets& at = build.layout.at;
  at.PyRuntimeState = {.interpreters_head = word(version.runtime_state, 2)};
  at.PyInterpreterState = {.next = word(version.interpreter_state, 2),
                           .threads_head = word(version.interpreter_state, 3)};
  at.PyThreadState = {
      .next = word(thread, 2), .thread_id = word(thread, 5), .current_frame = word(thread, 4)};
  at.PyInterpreterFrame = {.f_code = word(frame, 2),
                           .previous = word(frame, 1),
                           .prev_instr = word(frame, 3),
                           .owner = word(frame, 5),
                           .tlbc_index = copies_code ? word(frame, 7) : uint16_t{0}};
  // The table leaves out _co_firsttraceable. Only co_extra and co_tlbc come between it and the instructions.
  at.PyCodeObject = {.co_firstlineno = word(unit, 5),
                     .co_filename = word(unit, 1),
                     .co_qualname = word(unit, 3),
                     .co_linetable = word(unit, 4),
                     .co_firsttraceable = static_cast<uint16_t>(word(unit, 9) - (copies_code ? 24 : 16)),
                     .co_code_adaptive = word(unit, 9),
                     .co_tlbc = copies_code ? word(unit, 10) : uint16_t{0}};
  add_basic_objects(build, word(version.pyobject, 0));
  // The type object's part comes next. If it agrees, the parts were counted rightly.
  if (word(version.pyobject, 1) != at.PyVarObject.ob_type ||
      word(version.pyobject, 3) != at.PyTypeObject.tp_name ||
      word(version.pyobject, 5) != at.PyTypeObject.tp_flags)
    return fail("its debug offsets show another layout");
  return {};
}

ap_python_variable find_variable(const interpreter::MachineCode& code, std::string_view name) {
  for (const binary::Relocation& slot : code.file().find_relocations({name})) {
    if (slot.kind == binary::Relocation::Kind::kGlobalData) return {slot.address, 1};
  }
  return {code.symbol(name).address, 0};
}

// The whole words that hold these fields.
uint16_t bytes_through(std::initializer_list<uint16_t> offsets) {
  return static_cast<uint16_t>(std::max(offsets) / 8 * 8 + 8);
}

Result<Build> complete_layout(const interpreter::MachineCode& code, Build build) {
  ap_python_layout& layout = build.layout;
  layout.PyRuntime = find_variable(code, "_PyRuntime");
  layout.PyCode_Type = find_variable(code, "PyCode_Type");
  layout.pool_bytes = build.minor <= 9 ? 4096 : 16384;
  layout.minor = static_cast<uint16_t>(build.minor);
  const auto& frame = layout.at.PyInterpreterFrame;
  layout.frame_bytes = bytes_through(
      {frame.f_code, frame.previous, frame.prev_instr, frame.is_entry, frame.owner, frame.tlbc_index});
  const auto& unit = layout.at.PyCodeObject;
  layout.code_bytes = bytes_through({unit.co_firstlineno, unit.co_filename, unit.co_qualname,
                                     unit.co_linetable, unit.co_firsttraceable, unit.co_tlbc});
  constexpr uint16_t kWalkersBuffer = 256;
  if (std::max(layout.frame_bytes, layout.code_bytes) >= kWalkersBuffer)
    return fail("its frames or code objects are larger than the walker can read");
  return build;
}

}  // namespace

std::string Build::name() const {
  return fmt::format("Python 3.{}.{}{}", minor, patch, is_free_threaded ? " (free-threaded)" : "");
}

bool is_cpython(const binary::ElfFile& file) {
  return file.find_symbols({"Py_GetVersion", "PyObject_Malloc"}).size() == 2;
}

std::string version_name(const binary::ElfFile& file) {
  const Release release = release_of({file, {"Py_Version", "Py_GetVersion"}});
  return release.numbers[0] == 0 ? "The Python" : fmt::format("Python {}", fmt::join(release.numbers, "."));
}

Result<Build> identify_build(const binary::ElfFile& file) {
  const interpreter::MachineCode code(
      file, {"Py_Version", "Py_GetVersion", "_PyRuntime", "PyCode_Type", "PyInterpreterState_Head",
             "PyInterpreterState_ThreadHead", "PyFrame_GetLineNumber", "PyFrame_GetLasti"});
  const Release release = release_of(code);
  Build build{.minor = release.numbers[1], .patch = release.numbers[2]};
  const auto* fixed = std::ranges::find(kFixedVersions, build.minor, &FixedVersion::minor);
  const auto* described = std::ranges::find(kDescribedVersions, build.minor, &DescribedVersion::minor);
  const bool is_fixed = fixed != std::end(kFixedVersions);
  if (release.numbers[0] != 3 || (!is_fixed && described == std::end(kDescribedVersions))) {
    return fail(fmt::format("only 3.{} to 3.{} are supported", kFixedVersions[0].minor,
                            std::rbegin(kDescribedVersions)->minor));
  }
  if (release.is_preview) return fail("alpha and beta releases are not supported");
  return code.require(kVariables)
      .and_then([&] {
        return is_fixed ? take_fixed_offsets(code, *fixed, build)
                        : take_debug_offsets(code, *described, build);
      })
      .and_then([&] { return complete_layout(code, build); });
}

}  // namespace allocprof::runtimes::python
