#include "daemon/runtimes/ruby/instructions.h"

#include <algorithm>
#include <span>

namespace allocprof::runtimes::ruby {
namespace {

constexpr uint32_t kFloat = 1U << 0x04, kString = 1U << 0x05, kArray = 1U << 0x07, kHash = 1U << 0x08,
                   kBignum = 1U << 0x0a, kData = 1U << 0x0c, kSymbol = 1U << 0x14, kInternal = 1U << 0x1a,
                   kNumber = kFloat | kBignum, kAny = ~0U;

struct Maker {
  std::string_view name;
  uint32_t types = 0;
  bool mallocs = false;
};

// Literal strings and arrays come by an entry point of their own, which leaves no doubt.
constexpr std::string_view kLiterals[] = {"putstring", "newarray"};

constexpr Maker kLeaves[] = {
    {"putstring", kString},
    {"newarray", kArray, true},
    {"newarraykwsplat", kArray, true},
    {"duparray", kArray},
    {"duphash", kHash, true},
    {"intern", kSymbol | kString, true},
    {"anytostring", kString},
    {"getblockparam", kData | kInternal, true},
    {"setspecial", kInternal},
    {"definemethod", kInternal, true},
    {"definesmethod", kAny, true},
    {"opt_plus", kNumber | kString | kArray, true},
    {"opt_minus", kNumber},
    {"opt_mult", kNumber},
    {"opt_succ", kNumber},
};

// What is in neither list and is not quiet may be a call, whose own frame is not there yet.
constexpr Maker kPassed[] = {
    {"concatstrings", kString, true},
    {"toregexp", kAny, true},
    {"concatarray", kArray, true},
    {"splatarray", kArray, true},
    {"newhash", kHash | kString, true},
    {"newrange", ~(kString | kArray | kHash)},
    {"setinstancevariable", 0, true},
    {"opt_ltlt", 0, true},
    {"opt_aset", kString, true},
    {"opt_div", kNumber},
    {"opt_mod", kNumber},
    {"defineclass", kAny, true},
};

constexpr std::string_view kQuietPrefixes[] = {"nop",
                                               "getlocal",
                                               "setlocal",
                                               "put",
                                               "pop",
                                               "dup",
                                               "swap",
                                               "topn",
                                               "setn",
                                               "adjuststack",
                                               "leave",
                                               "jump",
                                               "branch",
                                               "newarray",
                                               "check",
                                               "intern",
                                               "opt_getinlinecache",
                                               "getinstancevariable"};

Maker find_maker(std::span<const Maker> makers, std::string_view name, Maker otherwise) {
  const auto found = std::ranges::find(makers, name, &Maker::name);
  return found == makers.end() ? otherwise : *found;
}

}  // namespace

void Instructions::add(uint64_t handler, std::string_view name, unsigned words, std::vector<uint64_t> calls) {
  const bool is_quiet =
      std::ranges::any_of(kQuietPrefixes, [&](std::string_view prefix) { return name.starts_with(prefix); });
  const Maker leaf = find_maker(kLeaves, name, {});
  const Maker passed = find_maker(kPassed, name, {name, is_quiet ? 0 : kInternal});
  by_handler_[handler] = {words,           leaf.types,     passed.types,
                          leaf.mallocs,    passed.mallocs, std::ranges::count(kLiterals, name) != 0,
                          std::move(calls)};
}

const Instructions::Facts* Instructions::find(uint64_t handler) const {
  const auto found = by_handler_.find(handler);
  return found == by_handler_.end() ? nullptr : &found->second;
}

bool Instructions::next_is_running(const ap_ruby_position& position, uint64_t bias) const {
  constexpr unsigned kLast = AP_RUBY_LONGEST_INSTRUCTION;
  if (position.making == AP_RUBY_CALLER) return false;
  if (position.making == AP_RUBY_LITERAL || position.index == 0) return true;
  const Facts* next = find(position.code[kLast] - bias);
  if (next == nullptr) return false;

  // No operand has the value of a handler's address, so code can be read backwards.
  const Facts none;
  const Facts* previous = &none;
  for (unsigned words = 1; words <= std::min(kLast, position.index); words++) {
    const Facts* found = find(position.code[kLast - words] - bias);
    if (found != nullptr && found->words == words) previous = found;
  }
  const auto is_calling = [&](const Facts* one) {
    return std::ranges::count(one->calls, position.loop_call - bias) != 0;
  };
  if (is_calling(next) != is_calling(previous)) return is_calling(next);
  if (position.making == AP_RUBY_MALLOC) return next->mallocs_as_leaf && !previous->mallocs_once_passed;
  const uint32_t type = 1U << (position.making & AP_RUBY_TYPE_MASK);
  return !next->is_literal && (next->makes_as_leaf & type) != 0 && (previous->makes_once_passed & type) == 0;
}

}  // namespace allocprof::runtimes::ruby
