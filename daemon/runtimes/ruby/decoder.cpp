#include "daemon/runtimes/ruby/decoder.h"

#include <fmt/core.h>

#include <algorithm>

#include "bpf/collector/script_probes.h"
#include "daemon/runtimes/script/script_stack.h"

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
  static constexpr size_t kMaxSearches = size_t{1} << 16;
  struct Search {
    FrameId frame = 0;
    std::string text;
    std::string path;
    bool is_ambiguous = false;
  };
  absl::flat_hash_map<uint64_t, Search> searches_;
};

// Empty for one of the interpreter's own.
std::string_view basic_type(uint64_t type) {
  constexpr std::string_view kTypes[] = {"Object", "Object", "Class",   "Module",  "Float",   "String",
                                         "Regexp", "Array",  "Hash",    "Struct",  "Integer", "File",
                                         "Data",   "Match",  "Complex", "Rational"};
  return type < std::size(kTypes) ? kTypes[type] : "";
}

// For objects that have no class, or none with a name.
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

struct Shared {
  Build build;
  Searches searches;
};

class RubyDecoder final : public Decoder {
 public:
  RubyDecoder(std::shared_ptr<Shared> shared, uint64_t bias) : shared_(std::move(shared)), bias_(bias) {}

  // A child's keys are its own.
  std::unique_ptr<Decoder> fork() const override { return std::make_unique<RubyDecoder>(shared_, bias_); }

  void describe(Sighting& sighting) override {
    const script::Stack stack = script::stack_of(sighting, AP_RUBY);
    stacks::Stacks& stacks = sighting.process.stacks;
    script::merge(
        stack,
        {.name =
             [&](const ap_script_frame& frame) {
               const FrameId* known = frames_.find(stack.era, frame.key);
               return known != nullptr ? *known : stacks::kTruncatedFrame;
             },
         .runs = [&](size_t index,
                     const ap_script_frame&) { return is_in(shared_->build.loop, sighting.unwound[index]); }},
        sighting);
    if (!sighting.is_own) return;
    if (sighting.frames.empty())
      sighting.frames = {stacks.intern_named_frame("<outside any method>", "<ruby>", 0)};
    if (sighting.address >> AP_TAG_SHIFT != 0) {
      sighting.type = fmt::format("(body of {})", basic_type(sighting.type_word));
    } else if (sighting.type_word < AP_RUBY_FIRST_CLASS_KEY) {
      sighting.type = type_from_flags(sighting.type_word);
    } else {
      const std::string* name = classes_.find(stack.era, sighting.type_word);
      sighting.type = name != nullptr ? *name : "(unknown class)";
    }
  }

  void on_message(Message& message) override {
    const auto text = script::text_of(message);
    if (!text) return;
    if (message.tag == AP_RUBY_CLASS) {
      classes_.add(text->head.era, text->head.key).first = text->name;
    } else {
      frames_.add(text->head.era, text->head.key).first =
          frame_of(message.tag, *text, message.process.stacks);
    }
  }

 private:
  bool is_in(binary::AddressRange function, const stacks::UnwoundFrame& frame) const {
    return frame.address - bias_ >= function.start && frame.address - bias_ < function.end;
  }

  FrameId frame_of(uint64_t tag, const script::Text& text, stacks::Stacks& stacks) {
    const ap_script_text& head = text.head;
    switch (tag) {
      case AP_RUBY_SEARCH:
        return shared_->searches.frame_of(head.request, text.file, stacks);
      case AP_RUBY_LOAD:
        shared_->searches.note_path(head.request, text.file, stacks);
        return stacks.intern_named_frame(load_name(text.file), text.file, 0);
      case AP_RUBY_LINE: {
        const bool is_next = shared_->build.instructions.next_is_running(head.ruby, bias_);
        // `eval` can number lines from below 1.
        const auto line = static_cast<int32_t>(is_next ? head.line : head.ruby.line_before);
        return stacks.intern_named_frame(text.name, text.file, std::max(line, 0));
      }
      default:
        return stacks.intern_named_frame(text.name.empty() ? "(C method)" : text.name, "", 0);
    }
  }

  std::shared_ptr<Shared> shared_;
  uint64_t bias_;
  script::KeyTable<FrameId> frames_;
  script::KeyTable<std::string> classes_;
};

}  // namespace

std::function<std::unique_ptr<Decoder>(const DecoderContext&)> decoder_factory(Build build) {
  return [shared = std::make_shared<Shared>(Shared{std::move(build)})](const DecoderContext& context) {
    return std::make_unique<RubyDecoder>(shared, context.bias);
  };
}

}  // namespace allocprof::runtimes::ruby
