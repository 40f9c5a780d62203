// What the kernel programs copy out of a runtime's memory: names, line tables, frames and stacks.
#include <map>

#include "bpf/runtimes/ocaml/ocaml_events.h"
#include "bpf/runtimes/python/python_events.h"
#include "bpf/runtimes/ruby/ruby_events.h"
#include "daemon/runtimes/ocaml/bytecode_file.h"
#include "daemon/runtimes/runtime.h"
#include "tests/fuzz/target.h"

namespace allocprof::fuzz {
namespace {

constexpr const char* kInterpreterFiles[] = {"python", "ruby", "bare.custom", "bare.opt", "druntime"};

struct Interpreter {
  process::AddressSpace space;
  std::shared_ptr<const process::Module> module;
  runtimes::Collector collector;
};

const Interpreter& interpreter(size_t number) {
  static std::map<size_t, Interpreter> all;
  Interpreter& one = all[number];
  if (one.module) return one;
  one.module = load_module(sample_path(kInterpreterFiles[number]), 0, one.space);
  one.collector = runtimes::recognise(*one.module->file).collectors.at(0);
  return one;
}

enum Action : uint8_t { kMessage, kOwnBlock, kOtherBlock, kFork, kActions };

std::string step(Action action, uint64_t word, const std::string& bytes) {
  return packed(action, word) + framed(bytes);
}

std::string key_text(uint64_t tag, uint64_t key, uint32_t line, const std::string& file) {
  const ap_key_text text{.key = key,
                         .line = line,
                         .name_length = 4,
                         .name_width = 1,
                         .file_width = 1,
                         .own = {5, 3},  // For Ruby: a request, and a position's index.
                         .name = "work"};
  return step(kMessage, tag, packed(text).substr(0, offsetof(ap_key_text, file)) + file);
}

std::string walked_blocks() {
  const std::string stack = packed(ap_interpreted_stack{0, 0, AP_WALK_COMPLETE, AP_INTERPRETED_STACK_MARK},
                                   ap_interpreted_frame{1, 2, 0}, ap_interpreted_frame{2, 0, 8});
  return step(kOwnBlock, 5, stack) + step(kOtherBlock, 0, stack);
}

std::string ocaml_stack(uint64_t pc) {
  return packed(ap_ocaml_stack{.pc = pc, .sp = 0x7000, .handler = 0x7008, .in_interpreter = 1, .length = 32},
                pc, pc, uint64_t{5}, pc);
}

Seeds interpreter_seeds() {
  const uint64_t code_bytes =
      runtimes::ocaml::BytecodeFile::open(file_holding(bytes_of(sample("bare.custom"))))->code_bytes();
  const auto& native_points = interpreter(3).collector.points;
  const uint64_t native_site =
      std::ranges::find(native_points, AP_OCAML_NATIVE_CHECK, &runtimes::CollectorPoint::role)->parameters[0];
  const uint64_t d_type =
      interpreter(4).module->file->find_symbols({"_D11TypeInfo_Aa6__initZ"}).at(0).address;
  return {'\0' + key_text(AP_PYTHON_CODE, 1, 10, "a.py") + key_text(AP_PYTHON_CODE, 2, 20, "b.py") +
              key_text(AP_PYTHON_LINE_TABLE, 1, 0, "\x80\x01\xd8\x04\x05\xe9\x43\x02\xf8") + walked_blocks(),
          '\1' + key_text(AP_RUBY_LINE, 1, 10, "a.rb") + key_text(AP_RUBY_SEARCH, 2, 0, "set") +
              key_text(AP_RUBY_LOAD, 3, 0, "/set.rb") + key_text(AP_RUBY_CLASS, 4, 0, "") + walked_blocks(),
          '\2' + step(kMessage, AP_OCAML_PROGRAM, packed(ap_ocaml_range{0x1000, code_bytes}, "bare")) +
              step(kOwnBlock, 0, ocaml_stack(0x1020)) + step(kFork, 0, ""),
          '\3' + step(kMessage, AP_OCAML_BIGARRAY_STACK, ocaml_stack(native_site)) +
              step(kOwnBlock, AP_OCAML_NATIVE_BLOCK, ocaml_stack(native_site)),
          '\4' + step(kOwnBlock, d_type, "")};
}

bool run_interpreters(Bytes bytes) {
  binary::ByteReader input(bytes);
  const Interpreter& runtime = interpreter(input.read<uint8_t>() % std::size(kInterpreterFiles));
  auto decoder = runtime.collector.make_decoder({runtime.module, 0});
  stacks::Stacks stacks({});
  runtimes::ProcessView process{static_cast<uint32_t>(getpid()), 1, runtime.space, stacks};
  const stacks::CapturedStack captured;
  bool was_named = false;
  while (input.remaining() > 0) {
    const int action = input.read<uint8_t>() % kActions;
    const auto word = input.read<uint64_t>();
    const std::vector<std::byte> sent = take_framed(input);
    if (action == kFork) {
      decoder = decoder->fork();
    } else if (action == kMessage) {
      runtimes::Message message{process, word, sent};
      decoder->on_message(message);
    } else {
      const std::array<stacks::UnwoundFrame, 2> native{{{1, word, 0}, {2, word >> 32, 64}}};
      std::vector<stacks::FrameId> frames{1, 2};
      runtimes::SampledBlock block{.process = process,
                                   .is_own = action == kOwnBlock,
                                   .size = 24,
                                   .type_word = word,
                                   .extra = sent,
                                   .captured = &captured,
                                   .unwound = native,
                                   .frames = frames};
      decoder->describe(block);
      was_named |= block.type.name == "char[]" ||
                   std::ranges::count_if(frames, [](stacks::FrameId frame) { return frame != 0; }) > 2;
    }
  }
  return was_named;
}

}  // namespace

const FuzzTarget kInterpreters{"interpreters", interpreter_seeds, run_interpreters};

}  // namespace allocprof::fuzz
