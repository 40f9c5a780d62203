#include "daemon/runtimes/ruby/probe_points.h"

#include <algorithm>
#include <set>

#include "bpf/runtimes/ruby/ruby_events.h"
#include "daemon/runtimes/size_rule.h"

namespace allocprof::runtimes::ruby {
namespace {

using interpreter::MachineCode;
using interpreter::MachineInstruction;
using interpreter::Operand;

constexpr uint64_t kAllocatedObjects = 0x18,
                   kCollectorFlags = 0x10;  // total_allocated_objects and flags, in rb_objspace_t.
constexpr uint8_t kCall = 0xe8;

// The functions that take a slot when the current page has none, which are also the first calls made here.
std::set<uint64_t> slow_paths(const MachineCode& code) {
  std::set<uint64_t> found;
  for (const std::string_view name : {"rb_wb_protected_newobj_of", "rb_wb_unprotected_newobj_of"}) {
    const std::vector<MachineInstruction> listing = code.disassemble(name);
    if (const auto call = std::ranges::find(listing, "call", &MachineInstruction::name);
        call != listing.end())
      found.insert(call->target());
  }
  return found;
}

// Spans the slow paths and all that call them, so it has the copies that have no symbol too.
binary::AddressRange allocator_range(const MachineCode& code) {
  std::set<uint64_t> addresses = slow_paths(code);
  for (const uint64_t function : slow_paths(code)) {
    for (const uint64_t call : code.references({kCall}, function)) addresses.insert(call);
  }
  for (const std::string_view name : kAllocators) addresses.insert(code.symbol(name).address);
  return {*addresses.begin(), code.function_at(*addresses.rbegin()).end};
}

// The kernel emulates a conditional jump, so that it costs one trap rather than two. The fast path has one
// that tests the slot before it is filled, and the slow path one soon after.
std::optional<CollectorPoint> slot_point(const MachineCode& code,
                                         const std::vector<MachineInstruction>& listing, size_t count) {
  size_t class_store = count;
  while (class_store > 1 &&
         !(listing[class_store].name == "mov" && listing[class_store].first.is_field(8, 8)))
    class_store--;
  const int slot = listing[class_store].first.base;
  const auto overwrites = [](int number) {
    return [number](const MachineInstruction& instruction) {
      return instruction.first.is_register() && instruction.first.base == number;
    };
  };
  const std::span all(listing);
  if (slot < 0 || std::ranges::any_of(all.subspan(class_store, count - class_store), overwrites(slot)))
    return std::nullopt;

  if (count + 2 < listing.size() && listing[count + 1].name == "test" &&
      listing[count + 2].is_conditional_jump()) {
    constexpr uint64_t kStackPointer = 7;
    const auto rule = code.rule_at(listing[count + 2].address);
    if (!rule || rule->cfa_register != kStackPointer) return std::nullopt;
    CollectorPoint point{listing[count + 2].address, AP_RUBY_FILLED_SLOT, false, true};
    point.parameters[AP_SLOT_REGISTER] = slot;
    point.parameters[AP_SLOT_RETURN_OFFSET] = rule->cfa_offset - 8;
    return point;
  }

  size_t jump = class_store;
  while (jump > 1 && (listing[jump].name == "mov" || listing[jump].name == "pxor")) jump--;
  const auto fill = all.subspan(jump + 1, count - jump);
  const auto flags = std::ranges::find_if(fill, [&](const MachineInstruction& instruction) {
    return instruction.first.is_field(0, 8) && instruction.first.base == slot;
  });
  const Operand& klass = listing[class_store].second;
  const auto leads_into_fill = [&](const MachineInstruction& instruction) {
    return instruction.target() > listing[jump].address && instruction.target() <= listing[count].address;
  };
  if (listing[jump].name != "jz" || listing[jump - 1].name != "test" ||
      !overwrites(slot)(listing[jump - 1]) || flags == fill.end() || !klass.is_register() ||
      std::ranges::any_of(listing, leads_into_fill)) {
    return std::nullopt;
  }
  for (const int number : {slot, klass.base, flags->second.base}) {
    if (number >= 0 && std::ranges::any_of(fill, overwrites(number))) return std::nullopt;
  }
  CollectorPoint point{listing[jump].address, AP_RUBY_TAKE_SLOT, false, true};
  point.parameters[AP_SLOT_REGISTER] = slot;
  point.parameters[AP_SLOT_CLASS_REGISTER] = klass.base;
  point.parameters[AP_SLOT_FLAGS] =
      flags->second.is_register() ? flags->second.base : flags->second.value | AP_CONSTANT_FLAGS;
  return point;
}

// The probe is at the very start, since it reads the return address.
CollectorPoint at_entry(const MachineCode& code, uint64_t function, uint32_t role) {
  const std::vector<MachineInstruction> first = code.disassemble({function, function + 2});
  return {function, role, false, !first.empty() && first[0].name == "push"};
}

uint64_t function_with_marker(const MachineCode& code, std::string_view name) {
  const std::vector<binary::UsdtProbe> markers = code.file().usdt_probes();
  const auto found = std::ranges::find(markers, name, &binary::UsdtProbe::name);
  return found == markers.end() ? 0 : code.function_at(found->address).start;
}

// The sweep starts by asking whether it is to be done at once, and then calls the function for one step.
uint64_t find_sweep(const MachineCode& code) {
  constexpr uint64_t kImmediateSweep = 4, kPrologueBytes = 32;
  for (const uint64_t call : code.references({kCall}, function_with_marker(code, "gc__sweep__begin"))) {
    const uint64_t start = code.function_at(call).start;
    if (std::ranges::any_of(
            code.disassemble({start, start + kPrologueBytes}), [](const MachineInstruction& instruction) {
              return instruction.name == "test" && instruction.first.is_field(kCollectorFlags, 1) &&
                     instruction.second.is_immediate(kImmediateSweep);
            })) {
      return start;
    }
  }
  return 0;
}

// The address that calls to an exported function use within the file.
uint64_t linkage_entry(const MachineCode& code, std::string_view function) {
  for (const binary::Relocation& slot : code.file().find_relocations({function})) {
    for (const uint64_t jump : code.references({0xff, 0x25}, slot.address)) return jump;
  }
  return code.symbol(function).address;
}

// Of the functions that pass on to rb_require_string, it is the one that makes a path absolute.
uint64_t find_require_relative(const MachineCode& code) {
  constexpr uint8_t kJump = 0xe9;
  const uint64_t absolute_path = linkage_entry(code, "rb_file_absolute_path");
  for (const uint64_t jump : code.references({kJump}, linkage_entry(code, "rb_require_string"))) {
    const binary::AddressRange function = code.function_at(jump);
    if (std::ranges::count(code.disassemble(function), absolute_path, &MachineInstruction::target) != 0)
      return function.start;
  }
  return 0;
}

struct Wanted {
  uint64_t function = 0;
  uint32_t role = 0;
  std::string_view name;
};

Result<Points> add_entries(const MachineCode& code, std::initializer_list<Wanted> wanted,
                           Points points = {}) {
  for (const auto& [function, role, name] : wanted) {
    if (function == 0) return fail(std::string(name) + " was not found");
    points.push_back(at_entry(code, function, role));
  }
  return points;
}

}  // namespace

Result<Points> find_slot_points(const MachineCode& code) {
  const std::vector<MachineInstruction> listing = code.disassemble(allocator_range(code));
  Points points;
  for (size_t at = 2; at < listing.size(); at++) {
    const MachineInstruction& instruction = listing[at];
    if (instruction.name != "add" || !instruction.first.is_field(kAllocatedObjects, 8) ||
        !instruction.second.is_immediate(1))
      continue;
    const auto point = slot_point(code, listing, at);
    if (!point) return fail("a copy of its allocator has an unknown form");
    points.push_back(*point);
  }
  // Each function that can take the slow path for protected objects has a fast path too.
  const auto has_point = [&](uint64_t address) {
    const binary::AddressRange function = code.function_at(address);
    return std::ranges::any_of(points,
                               [&](const CollectorPoint& point) { return function.contains(point.address); });
  };
  const std::vector<MachineInstruction> protected_entry = code.disassemble("rb_wb_protected_newobj_of");
  const auto slow = std::ranges::find(protected_entry, "call", &MachineInstruction::name);
  if (slow_paths(code).size() != 2 || !std::ranges::all_of(slow_paths(code), has_point) ||
      !std::ranges::all_of(code.references({kCall}, slow->target()), has_point)) {
    return fail("not every copy of its allocator was found");
  }
  return points;
}

Result<Points> find_collector_points(const MachineCode& code) {
  constexpr uint8_t kDuringCollection = 0x20;
  Points points;
  for (const MachineInstruction& instruction :
       code.disassemble({code.symbol("rb_objspace_marked_object_p").address, allocator_range(code).start})) {
    if (!instruction.first.is_field(kCollectorFlags, 1) ||
        instruction.second.kind != Operand::Kind::kImmediate)
      continue;
    const auto bits = static_cast<uint8_t>(instruction.second.value);
    if (instruction.name == "or" && bits == kDuringCollection)
      points.push_back({instruction.address, AP_RUBY_ENTER_COLLECTOR});
    if (instruction.name == "and" && bits == static_cast<uint8_t>(~kDuringCollection))
      points.push_back({instruction.address, AP_RUBY_LEAVE_COLLECTOR});
  }
  const size_t entries = std::ranges::count(points, AP_RUBY_ENTER_COLLECTOR, &CollectorPoint::role);
  if (entries == 0 || entries * 2 != points.size()) return fail("the bounds of its pauses were not found");

  const std::vector<uint64_t> moves = code.references({kCall}, linkage_entry(code, "rb_mv_generic_ivar"));
  return add_entries(code,
                     {{find_sweep(code), AP_RUBY_SWEEP, "gc_sweep"},
                      {moves.empty() ? 0 : code.function_at(moves[0]).start, AP_RUBY_MOVE, "gc_move"}},
                     std::move(points));
}

// The jump follows the test of the owner's age, when the size has been rounded and has passed its own test.
Result<Points> find_body_points(const MachineCode& code) {
  constexpr int kOwner = 7, kSize = 6;
  constexpr uint64_t kIsAged = 0x60, kHeaderAndRounding = 0x17, kBlockBytes = 0x7ff0;
  for (const MachineInstruction& call : code.disassemble("rb_ec_ary_new_from_values")) {
    if (call.name != "call" || call.target() == 0) continue;
    const std::vector<MachineInstruction> listing = code.disassemble(code.function_at(call.target()));
    const auto age = std::ranges::find_if(listing, [](const MachineInstruction& instruction) {
      return instruction.name == "test" && instruction.first.is_field(0, 1) &&
             instruction.first.base == kOwner && instruction.second.is_immediate(kIsAged);
    });
    const auto rounds = [](const MachineInstruction& instruction) {
      return instruction.name == "add" && instruction.first.base == kSize &&
             instruction.second.is_immediate(kHeaderAndRounding);
    };
    const auto sizes_block = [](const MachineInstruction& instruction) {
      return instruction.second.is_immediate(kBlockBytes);
    };
    if (listing.end() - age < 3 || !age[1].is_conditional_jump() || !age[2].second.is_relative ||
        std::none_of(listing.begin(), age, rounds) || std::none_of(age, listing.end(), sizes_block)) {
      continue;
    }
    return Points{{age[1].address, AP_RUBY_TAKE_BODY, false, true, {age[2].second.value}}};
  }
  return fail("its heap of small bodies was not found");
}

std::vector<binary::AddressRange> find_body_backing(const MachineCode& code) {
  constexpr uint64_t kTransientHeapBytes = uint64_t{32} << 20;
  std::vector<binary::AddressRange> backing_functions{
      code.function_using("transient_heap_block_evacuate: wrong header %p %s\n"),
      code.function_at(code.symbol("rb_ary_detransient").address)};
  // Its failure is reported from a cold part, so the transient heap's maker is found as what follows its
  // user.
  const auto points = find_body_points(code);
  if (!points) return backing_functions;
  const binary::AddressRange next =
      code.function_at(round_up(code.function_at(points->front().address).end, 16));
  if (std::ranges::any_of(code.disassemble(next), [](const MachineInstruction& instruction) {
        return instruction.second.is_immediate(kTransientHeapBytes);
      }))
    backing_functions.push_back(next);
  return backing_functions;
}

Result<Points> find_load_points(const MachineCode& code) {
  return add_entries(code,
                     {{code.symbol("rb_require_string").address, AP_RUBY_REQUIRE, "rb_require_string"},
                      {code.symbol("rb_load").address, AP_RUBY_REQUIRE, "rb_load"},
                      {find_require_relative(code), AP_RUBY_REQUIRE_RELATIVE, "rb_f_require_relative"},
                      {function_with_marker(code, "load__entry"), AP_RUBY_KERNEL_LOAD, "rb_f_load"},
                      {code.function_using("load_iseq").start, AP_RUBY_FOUND_SCRIPT, "rb_iseq_load_iseq"},
                      {code.symbol("dln_load").address, AP_RUBY_FOUND_EXTENSION, "dln_load"}});
}

}  // namespace allocprof::runtimes::ruby
