#include "daemon/runtimes/d/decoder.h"

#include <algorithm>

#include "bpf/runtimes/d/d_runtime.h"
#include "daemon/runtimes/d/call_site.h"
#include "daemon/runtimes/d/type_names.h"

namespace allocprof::runtimes::d {
namespace {

constexpr std::string_view kAnyTable = "associative array";

struct TellingFunction {
  std::string_view name;
  std::string_view purpose;
  std::optional<size_t> type_argument = std::nullopt;
};

constexpr TellingFunction kTellingFunctions[] = {
    {"_d_allocmemory", "closure"}, {"_aaGetY", kAnyTable, 1},
    {"_aaGetX", kAnyTable, 1},     {"_d_assocarrayliteralTX", kAnyTable, 0},
    {"_aaRehash", kAnyTable},      {"_aaDelX", kAnyTable},
};

// What is learnt from files holds for every process.
struct Knowledge {
  std::vector<binary::Symbol> telling;
  LinkedFiles files;
  absl::flat_hash_map<std::pair<uint32_t, uint64_t>, std::string> types;  // By module and type word.
  absl::flat_hash_map<stacks::FrameId, std::string> purposes;             // Empty if the call tells none.
};

class TypeDecoder final : public Decoder {
 public:
  TypeDecoder(std::shared_ptr<Knowledge> knowledge, uint32_t runtime_module)
      : knowledge_(std::move(knowledge)), runtime_module_(runtime_module) {}

  std::unique_ptr<Decoder> fork() const override { return std::make_unique<TypeDecoder>(*this); }

  void describe(Sighting& sighting) override {
    if (!sighting.is_own) return;
    if (sighting.frames.size() > 1) sighting.frames.erase(sighting.frames.begin());
    StaticMemory memory(sighting.process.space, knowledge_->files);
    const uint64_t type_info = sighting.type_word & ~uint64_t{D_ARRAY};
    if (type_info != 0) sighting.type = declared_type(memory, type_info, sighting.type_word != type_info);
    if (sighting.type == "rt.aaA.Impl") sighting.type.clear();
    // The entries of associative arrays have a TypeInfo that was made at run time.
    if (sighting.type.empty()) sighting.type = purpose(memory, sighting.unwound);
    if (sighting.type.empty()) sighting.type = type_info == 0 ? "[untyped]" : "[unknown type]";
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
    constexpr size_t kMaxTypes = size_t{1} << 18;
    const Place place = memory.place_of(type_info);
    if (place.module == nullptr) return {};
    if (knowledge_->types.size() >= kMaxTypes) knowledge_->types.clear();
    const auto [known, is_new] =
        knowledge_->types.try_emplace({place.module->id, place.address | (is_array ? D_ARRAY : 0)});
    if (is_new) known->second = type_name(memory, place);
    if (is_new && is_array && !known->second.empty()) known->second = array_of(known->second);
    return known->second;
  }

  // The innermost telling call decides, but an outer one may know the type: _aaGetY passes it to _aaGetX.
  std::string purpose(StaticMemory& memory, std::span<const stacks::UnwoundFrame> frames) {
    constexpr size_t kDeepest = 14;
    std::string found;
    for (const stacks::UnwoundFrame& frame : frames.first(std::min(frames.size(), kDeepest))) {
      const auto [known, is_new] = knowledge_->purposes.try_emplace(frame.frame);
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
      const auto symbol =
          std::ranges::find(knowledge_->telling, call.callee.address, &binary::Symbol::address);
      if (symbol != knowledge_->telling.end()) call.callee_symbol = symbol->name;
    }
    const auto* function = std::ranges::find(kTellingFunctions, call.callee_symbol, &TellingFunction::name);
    if (function == std::end(kTellingFunctions)) return {};
    const std::string type = function->type_argument
                                 ? associative_array_name(memory, call.arguments[*function->type_argument])
                                 : "";
    return type.empty() ? std::string(function->purpose) : type;
  }

  std::shared_ptr<Knowledge> knowledge_;
  uint32_t runtime_module_;
};

}  // namespace

std::vector<std::string_view> telling_functions() {
  std::vector<std::string_view> names;
  for (const TellingFunction& function : kTellingFunctions) names.push_back(function.name);
  return names;
}

decltype(Collector::make_decoder) decoder_maker(std::vector<binary::Symbol> telling) {
  return [knowledge =
              std::make_shared<Knowledge>(Knowledge{std::move(telling)})](const DecoderContext& context) {
    return std::make_unique<TypeDecoder>(knowledge, context.module->id);
  };
}

}  // namespace allocprof::runtimes::d
