#include "daemon/runtimes/runtime.h"

#include "daemon/runtimes/entry_points.h"

namespace allocprof::runtimes {
namespace {

const std::vector<Runtime>& all_runtimes() {
  static const std::vector<Runtime> kAll{
#define RUNTIME(name) name##_runtime(),
#include "daemon/runtimes/runtimes.def"
#undef RUNTIME
  };
  return kAll;
}

}  // namespace

Findings recognise(const binary::ElfFile& file, const Fd* root) {
  const MallocSymbols symbols(file);
  Findings findings{.root = root};
  for (const Runtime& runtime : all_runtimes()) {
    if (runtime.recognise_malloc != nullptr) runtime.recognise_malloc(symbols, findings);
    if (runtime.recognise != nullptr) runtime.recognise(file, findings);
  }
  return findings;
}

std::shared_ptr<const RuntimeTraits> all_traits() {
  auto all = std::make_shared<RuntimeTraits>();
  for (const Runtime& runtime : all_runtimes()) {
    for (const auto& [name, list] : kTraitLists)
      ((*all).*list)
          .insert(((*all).*list).end(), (runtime.traits.*list).begin(), (runtime.traits.*list).end());
  }
  return all;
}

}  // namespace allocprof::runtimes
