#include "daemon/runtimes/d/decoder.h"

#include <algorithm>

#include "bpf/runtimes/d/d_runtime.h"
#include "daemon/runtimes/d/call_site.h"
#include "daemon/runtimes/d/type_names.h"

namespace allocprof::runtimes::d {
namespace {

constexpr std::string_view kAnyTable = "associative array";

// A function of the runtime that allocates without a type, and what a call of it says about the block.
struct TypeHint {
  std::string_view name;
  std::string_view purpose;
  std::optional<size_t> type_argument = std::nullopt;
};

constexpr TypeHint kTypeHints[] = {
    {"_d_allocmemory", "closure"}, {"_aaGetY", kAnyTable, 1},
    {"_aaGetX", kAnyTable, 1},     {"_d_assocarrayliteralTX", kAnyTable, 0},
    {"_aaRehash", kAnyTable},      {"_aaDelX", kAnyTable},
};

// What is learnt from files holds for every process, so all decoders share it.
struct TypeCache {
  std::vector<binary::Symbol> hinting;
  LinkedFiles files;
  absl::flat_hash_map<std::pair<uint32_t, uint64_t>, std::string> types;  // By module and type word.
  absl::flat_hash_map<stacks::FrameId, std::string> purposes;             // Empty if the call tells none.
};

class TypeDecoder final : public Decoder {
 public:
  TypeDecoder(std::shared_ptr<TypeCache> cache, uint32_t runtime_module)
      : cache_(std::move(cache)), runtime_module_(runtime_module) {}

  std::unique_ptr<Decoder> fork() const override { return std::make_unique<TypeDecoder>(*this); }

  void describe(SampledBlock& block) override {
    if (!block.is_own) return;
    if (block.frames.size() > 1) block.frames.erase(block.frames.begin());
    StaticMemory memory(block.process.space, cache_->files);
    const uint64_t type_info = block.type_word & ~uint64_t{D_ARRAY};
    if (type_info != 0) block.type.name = declared_type(memory, type_info, block.type_word != type_info);
    if (block.type.name == "rt.aaA.Impl") block.type.name.clear();
    // The entries of associative arrays have a TypeInfo that was made at run time.
    if (block.type.name.empty()) block.type.name = purpose(memory, block.unwound);
    if (block.type.name.empty()) block.type.name = type_info == 0 ? "[untyped]" : "[unknown type]";
  }

  void on_message(Message& message) override {
    if (message.tag == D_WRONG_LAYOUT) {
      message.process.gaps.emplace_back(
          "The pools of its D runtime are not laid out as in druntime 2.100, so blocks that die are not "
          "seen.");
    }
  }

 private:
  std::string declared_type(StaticMemory& memory, uint64_t type_info, bool is_array) {
    // A target can make up any number of type words, so the cache is bounded.
    constexpr size_t kMaxTypes = size_t{1} << 18;
    const ModuleAddress place = memory.place_of(type_info);
    if (place.module == nullptr) return {};
    if (cache_->types.size() >= kMaxTypes) cache_->types.clear();
    const auto [known, is_new] =
        cache_->types.try_emplace({place.module->id, place.address | (is_array ? D_ARRAY : 0)});
    if (is_new) known->second = type_name(memory, place);
    if (is_new && is_array && !known->second.empty()) known->second = array_of(known->second);
    return known->second;
  }

  // The innermost hinting call decides, but an outer one may know the type: _aaGetY passes it to _aaGetX.
  std::string purpose(StaticMemory& memory, std::span<const stacks::UnwoundFrame> frames) {
    // This reaches past the runtime's own frames, which lie between the collector and such a call.
    constexpr size_t kDeepest = 14;
    std::string found;
    for (const stacks::UnwoundFrame& frame : frames.first(std::min(frames.size(), kDeepest))) {
      const auto [known, is_new] = cache_->purposes.try_emplace(frame.frame);
      if (is_new && frame.address != 0) known->second = purpose_of_call(memory, frame.address + 1);
      if (!found.empty()) return known->second.empty() || known->second == "closure" ? found : known->second;
      found = known->second;
      if (!found.empty() && found != kAnyTable) break;
    }
    return found;
  }

  std::string purpose_of_call(StaticMemory& memory, uint64_t return_address) const {
    CallSite call = read_call_site(memory, memory.place_of(return_address));
    if (call.callee.module != nullptr && call.callee.module->id == runtime_module_) {
      const auto symbol = std::ranges::find(cache_->hinting, call.callee.address, &binary::Symbol::address);
      if (symbol != cache_->hinting.end()) call.callee_symbol = symbol->name;
    }
    const auto* function = std::ranges::find(kTypeHints, call.callee_symbol, &TypeHint::name);
    if (function == std::end(kTypeHints)) return {};
    const std::string type = function->type_argument
                                 ? associative_array_name(memory, call.arguments[*function->type_argument])
                                 : "";
    return type.empty() ? std::string(function->purpose) : type;
  }

  std::shared_ptr<TypeCache> cache_;
  uint32_t runtime_module_;
};

}  // namespace

std::vector<std::string_view> hinting_functions() {
  std::vector<std::string_view> names;
  for (const TypeHint& function : kTypeHints) names.push_back(function.name);
  return names;
}

decltype(Collector::make_decoder) decoder_factory(std::vector<binary::Symbol> hinting) {
  return [cache = std::make_shared<TypeCache>(TypeCache{std::move(hinting)})](const DecoderContext& context) {
    return std::make_unique<TypeDecoder>(cache, context.module->id);
  };
}

}  // namespace allocprof::runtimes::d
