#include "daemon/runtimes/ruby/decoder.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "bpf/runtimes/ruby/ruby_events.h"
#include "daemon/runtimes/interpreter/frames.h"

namespace allocprof::runtimes::ruby {
namespace {

using stacks::FrameId;

std::string load_name(std::string_view file) { return fmt::format("<require {}>", file); }

// The search for a file allocates before its path is known, so its frame is renamed afterwards.
class Searches {
 public:
  FrameId frame_of(uint64_t request, std::string_view text, stacks::Stacks& stacks) {
    if (const auto known = searches_.find(request); known != searches_.end()) return known->second.frame;
    // What was asked for by an object that is no string cannot be told apart.
    if (text.empty() || searches_.size() >= kMaxSearches)
      return stacks.intern_named_frame("<require>", "", 0);
    const FrameId frame = stacks.add_renamable_frame(load_name(text), text);
    searches_[request] = {frame, std::string(text)};
    return frame;
  }

  // A request that leads to different files keeps its own name.
  void note_path(uint64_t request, std::string_view path, stacks::Stacks& stacks) {
    const auto known = searches_.find(request);
    if (known == searches_.end()) return;
    Search& search = known->second;
    if (search.is_ambiguous || search.path == path) return;
    search.is_ambiguous = !search.path.empty();
    search.path = path;
    const std::string_view name = search.is_ambiguous ? search.text : path;
    stacks.rename_frame(search.frame, load_name(name), name);
  }

 private:
  // This bounds what a target can make the daemon keep. A large application loads a few thousand files.
  static constexpr size_t kMaxSearches = size_t{1} << 16;
  struct Search {
    FrameId frame = 0;
    std::string text;
    std::string path;
    bool is_ambiguous = false;
  };
  absl::flat_hash_map<uint64_t, Search> searches_;
};

// Names a ruby_value_type. The name is empty for one of the interpreter's own.
std::string_view basic_type(uint64_t type) {
  constexpr std::string_view kTypes[] = {"Object", "Object", "Class",   "Module",  "Float",   "String",
                                         "Regexp", "Array",  "Hash",    "Struct",  "Integer", "File",
                                         "Data",   "Match",  "Complex", "Rational"};
  return type < std::size(kTypes) ? kTypes[type] : "";
}

// Names the type of an object that has no class, or none with a name.
std::string type_from_flags(uint64_t word) {
  constexpr uint64_t kClass = 0x02, kInternal = 0x1a, kIncluded = 0x1c;
  constexpr std::string_view kInternals[] = {
      "env",  "cref",   "svar", "throw_data",     "ifunc",    "memo",      "ment",
      "iseq", "tmpbuf", "ast",  "parser_strterm", "callinfo", "callcache", "constcache"};
  const uint64_t type = word & AP_RUBY_TYPE_MASK, internal = (word & AP_RUBY_FLAGS_MASK) >> 12;
  if ((word & AP_RUBY_ANONYMOUS) != 0) return "(anonymous class)";
  if (type == kClass) return "Class";
  if (type == kIncluded) return "(included module)";
  if (type == kInternal && internal < std::size(kInternals))
    return fmt::format("(internal {})", kInternals[internal]);
  return basic_type(type).empty() ? "(internal)" : fmt::format("(internal {})", basic_type(type));
}

// All the processes that run one libruby share this.
struct Shared {
  Build build;
  Searches searches;
};

class RubyDecoder final : public Decoder {
 public:
  RubyDecoder(std::shared_ptr<Shared> shared, uint64_t bias, interpreter::StackReader reader)
      : shared_(std::move(shared)), bias_(bias), reader_(reader) {}

  // A child announces its keys anew.
  std::unique_ptr<Decoder> fork() const override {
    return std::make_unique<RubyDecoder>(shared_, bias_, reader_);
  }

  void describe(SampledBlock& block) override {
    const interpreter::Stack stack = reader_.read(block);
    stacks::Stacks& stacks = block.process.stacks;
    interpreter::merge(stack,
                       {.name =
                            [&](const ap_interpreted_frame& frame) {
                              const FrameId* known = frames_.find(stack.epoch, frame.key);
                              return known != nullptr ? *known : stacks::kTruncatedFrame;
                            },
                        .runs =
                            [&](size_t index, const ap_interpreted_frame&) {
                              return is_in(shared_->build.loop, block.unwound[index]);
                            }},
                       block);
    if (!block.is_own) return;
    if (block.frames.empty()) block.frames = {stacks.intern_named_frame("<outside any method>", "<ruby>", 0)};
    if (block.address >> AP_TAG_SHIFT != 0) {
      block.type.name = fmt::format("(body of {})", basic_type(block.type_word));
    } else if (block.type_word < AP_RUBY_FIRST_CLASS_KEY) {
      block.type.name = type_from_flags(block.type_word);
    } else {
      const std::string* name = classes_.find(stack.epoch, block.type_word);
      block.type.name = name != nullptr ? *name : "(unknown class)";
    }
  }

  void on_message(Message& message) override {
    const auto text = interpreter::text_of(message);
    if (!text) return;
    if (message.tag == AP_RUBY_CLASS) {
      classes_.add(text->head.epoch, text->head.key).first = text->name;
    } else {
      frames_.add(text->head.epoch, text->head.key).first =
          frame_of(message.tag, *text, message.process.stacks);
    }
  }

 private:
  bool is_in(binary::AddressRange function, const stacks::UnwoundFrame& frame) const {
    return frame.address - bias_ >= function.start && frame.address - bias_ < function.end;
  }

  FrameId frame_of(uint64_t tag, const interpreter::Text& text, stacks::Stacks& stacks) {
    const ap_key_text& head = text.head;
    ap_ruby_text own{};
    std::memcpy(&own, head.own, sizeof own);
    switch (tag) {
      case AP_RUBY_SEARCH:
        return shared_->searches.frame_of(own.request, text.file, stacks);
      case AP_RUBY_LOAD:
        shared_->searches.note_path(own.request, text.file, stacks);
        return stacks.intern_named_frame(load_name(text.file), text.file, 0);
      case AP_RUBY_LINE: {
        const bool is_next = shared_->build.instructions.next_is_running(own.position, bias_);
        // `eval` can number lines from below 1.
        const auto line = static_cast<int32_t>(is_next ? head.line : own.position.line_before);
        return stacks.intern_named_frame(text.name, text.file, std::max(line, 0));
      }
      default:
        return stacks.intern_named_frame(text.name.empty() ? "(C method)" : text.name, "", 0);
    }
  }

  std::shared_ptr<Shared> shared_;
  uint64_t bias_;
  interpreter::StackReader reader_;
  interpreter::KeyTable<FrameId> frames_;
  interpreter::KeyTable<std::string> classes_;
};

}  // namespace

std::function<std::unique_ptr<Decoder>(const DecoderContext&)> decoder_factory(Build build) {
  return [shared = std::make_shared<Shared>(Shared{std::move(build)})](const DecoderContext& context) {
    return std::make_unique<RubyDecoder>(shared, context.bias, interpreter::StackReader(context.allocator));
  };
}

}  // namespace allocprof::runtimes::ruby
