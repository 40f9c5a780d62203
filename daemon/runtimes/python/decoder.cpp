#include "daemon/runtimes/python/decoder.h"

#include <cstring>

#include "bpf/runtimes/python/python_events.h"
#include "daemon/runtimes/interpreter/frames.h"
#include "daemon/runtimes/python/line_table.h"

namespace allocprof::runtimes::python {
namespace {

std::string to_utf8(std::string_view characters, size_t width) {
  std::string text;
  for (; width >= 1 && width <= 4 && characters.size() >= width; characters.remove_prefix(width)) {
    uint32_t point = 0;
    std::memcpy(&point, characters.data(), width);
    const int trailing = point < 0x80 ? 0 : point < 0x800 ? 1 : point < 0x10000 ? 2 : 3;
    text += static_cast<char>(trailing == 0 ? point : 0xff80U >> trailing | point >> 6 * trailing);
    for (int left = trailing - 1; left >= 0; left--)
      text += static_cast<char>(0x80 | (point >> 6 * left & 63));
  }
  return text;
}

class PythonDecoder final : public Decoder {
 public:
  explicit PythonDecoder(interpreter::StackReader reader) : reader_(reader) {}

  // A child announces its keys anew.
  std::unique_ptr<Decoder> fork() const override { return std::make_unique<PythonDecoder>(reader_); }

  void describe(SampledBlock& block) override {
    const interpreter::Stack stack = reader_.read(block);
    stacks::Stacks& stacks = block.process.stacks;
    // The loop's state is among its locals, and so below the next frame's stack pointer.
    const auto runs = [&](size_t index, const ap_interpreted_frame& outermost) {
      constexpr size_t kStackPointer = 7;
      return index + 1 < block.unwound.size() && block.captured->registers[kStackPointer] + outermost.loop <
                                                     block.unwound[index + 1].stack_pointer;
    };
    interpreter::merge(
        stack, {[&](const ap_interpreted_frame& frame) { return name(stack.epoch, frame, stacks); }, runs},
        block);
    if (!block.is_own) return;
    if (block.frames.empty())
      block.frames = {stacks.intern_named_frame("<outside any function>", "<python>", 0)};
    block.type = {.name = "pool of small objects (approximate)", .is_approximate = true};
    if (!std::exchange(has_warned_, true)) {
      block.process.notes.emplace_back(
          "Python's small objects are charged by whole pools of 16 KiB, so those rows are approximate; "
          "PYTHONMALLOC=malloc makes them exact.");
    }
  }

  void on_message(Message& message) override {
    const auto text = interpreter::text_of(message);
    if (!text) return;
    const ap_key_text& head = text->head;
    if (message.tag == AP_PYTHON_CODE) {
      Code& code = codes_.add(head.epoch, head.key).first;
      code.name = to_utf8(text->name, head.name_width);
      code.file = to_utf8(text->file, head.file_width);
      code.first_line = head.line;
    } else if (Code* code = codes_.find(head.epoch, head.key);
               code != nullptr && code->lines.size() == head.line) {
      code->lines += text->file;
    }
  }

 private:
  struct Code {
    std::string name, file, lines;
    uint32_t first_line = 0;
    absl::flat_hash_map<uint32_t, stacks::FrameId> frames;  // By position.
  };

  stacks::FrameId name(uint32_t epoch, const ap_interpreted_frame& frame, stacks::Stacks& stacks) {
    Code* code = codes_.find(epoch, frame.key);
    if (code == nullptr) return stacks::kTruncatedFrame;
    const auto [known, is_new] = code->frames.try_emplace(frame.position);
    if (is_new) {
      const bool has_started = frame.position != UINT32_MAX;
      known->second = stacks.intern_named_frame(
          code->name, code->file,
          has_started ? line_at(code->lines, code->first_line, frame.position) : code->first_line);
    }
    return known->second;
  }

  interpreter::StackReader reader_;
  interpreter::KeyTable<Code> codes_;
  bool has_warned_ = false;
};

}  // namespace

std::unique_ptr<Decoder> make_decoder(const DecoderContext& context) {
  return std::make_unique<PythonDecoder>(interpreter::StackReader(context.allocator));
}

}  // namespace allocprof::runtimes::python
