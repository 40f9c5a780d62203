#include "daemon/runtimes/python/decoder.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "daemon/runtimes/interpreter/frames.h"
#include "daemon/runtimes/python/free_lists.h"
#include "daemon/runtimes/python/line_table.h"
#include "daemon/runtimes/python/objects.h"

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

// The line that needs a new pool is often not the one whose objects stay in it, and no error bar covers that.
// So all pools have one site, and the frames beneath it are only a hint.
void describe_pool(SampledBlock& block) {
  block.frames.insert(block.frames.begin(),
                      block.process.stacks.intern_named_frame("(pools of small objects)", "<python>", 0));
  block.type = {.name = "pool of small objects (approximate)", .is_approximate = true};
}

class PythonDecoder final : public Decoder {
 public:
  PythonDecoder(interpreter::StackReader reader, const Build& build, std::vector<binary::AddressRange> loop)
      : reader_(reader), build_(build), loop_(std::move(loop)) {}

  // A child announces its keys anew.
  std::unique_ptr<Decoder> fork() const override {
    return std::make_unique<PythonDecoder>(reader_, build_, loop_);
  }

  void describe(SampledBlock& block) override {
    const interpreter::Stack stack = reader_.read(block);
    stacks::Stacks& stacks = block.process.stacks;
    interpreter::merge(
        stack,
        {[&](const ap_interpreted_frame& frame) { return name(stack.epoch, frame, stacks); },
         [&](size_t index, const ap_interpreted_frame& last) { return runs(block, index, last); }},
        block);
    block.has_late_type = !block.is_own || block.type_word != AP_PYTHON_POOL;
    if (block.has_late_type) return;
    describe_pool(block);
    if (!std::exchange(has_warned_, true)) {
      block.process.notes.emplace_back(
          "Without the gate, Python's small objects are seen only as whole pools, which are not given by "
          "line; --fast gives each object its line.");
    }
  }

  std::optional<BlockType> late_type(const LateBlock& late, Message& message) override {
    const auto text = interpreter::text_of(message);
    if (message.tag != AP_PYTHON_BLOCK || !text || text->head.key != late.address) return std::nullopt;
    ap_python_block block{};
    std::memcpy(&block, text->file.data(), std::min(text->file.size(), sizeof block));
    return mark_type(contents_of(build_, block, late.size, late.is_own), late, message.process);
  }

  std::optional<BlockType> read_late_type(const LateBlock& late, ProcessView& process,
                                          const ReadWord& read) override {
    return mark_type(ObjectReader(build_, read).identify(late.address, late.size, late.is_own), late,
                     process);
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
               message.tag == AP_PYTHON_LINE_TABLE && code != nullptr && code->lines.size() == head.line) {
      code->lines += text->file;
    }
  }

 private:
  struct Code {
    std::string name, file, lines;
    uint32_t first_line = 0;
    absl::flat_hash_map<uint32_t, stacks::FrameId> frames;  // By position.
  };

  // Much of what malloc gives to a Python process has nothing to do with Python, and gets no type.
  BlockType mark_type(const Contents& contents, const LateBlock& block, ProcessView& process) {
    const bool may_move = is_reused_unseen(build_, contents.type, block.size, process.sees_reuse);
    if (may_move && !std::exchange(has_noted_reuse_[process.sees_reuse ? 1 : 0], true))
      process.notes.emplace_back(unseen_reuse_note(build_, process.sees_reuse));
    return {.name = contents.type.empty() && block.is_own ? "(buffer)" : contents.type,
            .is_approximate = may_move};
  }

  // Whether the native frame at `index` is the call of the interpreter's loop that runs `outermost`.
  bool runs(const SampledBlock& block, size_t index, const ap_interpreted_frame& outermost) const {
    if (build_.minor == 9) {
      return std::ranges::any_of(loop_, [&](const binary::AddressRange& part) {
        return part.contains(block.unwound[index].address);
      });
    }
    // The loop's state is among its locals, and so below the next frame's stack pointer.
    constexpr size_t kStackPointer = 7;
    return index + 1 < block.unwound.size() &&
           block.captured->registers[kStackPointer] + outermost.loop < block.unwound[index + 1].stack_pointer;
  }

  stacks::FrameId name(uint32_t epoch, const ap_interpreted_frame& frame, stacks::Stacks& stacks) {
    Code* code = codes_.find(epoch, frame.key);
    if (code == nullptr) return stacks::kTruncatedFrame;
    const auto [known, is_new] = code->frames.try_emplace(frame.position);
    if (is_new) {
      const bool has_started = frame.position != UINT32_MAX;
      known->second = stacks.intern_named_frame(
          code->name, code->file,
          has_started ? line_at(build_.minor, code->lines, code->first_line, frame.position)
                      : code->first_line);
    }
    return known->second;
  }

  interpreter::StackReader reader_;
  Build build_;
  std::vector<binary::AddressRange> loop_;  // In the process.
  interpreter::KeyTable<Code> codes_;
  bool has_warned_ = false;
  std::array<bool, 2> has_noted_reuse_{};  // Without the reference tracer, and with it.
};

}  // namespace

std::unique_ptr<Decoder> make_decoder(const DecoderContext& context, const Build& build,
                                      std::vector<binary::AddressRange> loop) {
  for (binary::AddressRange& part : loop) part = {part.start + context.bias, part.end + context.bias};
  return std::make_unique<PythonDecoder>(interpreter::StackReader(context.allocator), build, std::move(loop));
}

}  // namespace allocprof::runtimes::python
