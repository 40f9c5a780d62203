#include "daemon/runtimes/runtime.h"

#include "daemon/runtimes/d/d.h"
#include "daemon/runtimes/mallocs.h"
#include "daemon/runtimes/ocaml/ocaml.h"
#include "daemon/runtimes/otel/otel.h"
#include "daemon/runtimes/python/python.h"
#include "daemon/runtimes/ruby/ruby.h"
#include "daemon/runtimes/uncovered/uncovered.h"

namespace allocprof::runtimes {

Findings recognise(const binary::ElfFile& file, const Fd* root) {
  constexpr Recogniser kRuntimes[] = {
      recognise_mallocs, recognise_otel,   recognise_d,         recognise_ocaml,
      recognise_ruby,    recognise_python, recognise_uncovered,
  };
  Findings findings{.root = root};
  for (const Recogniser runtime : kRuntimes) runtime(file, findings);
  return findings;
}

}  // namespace allocprof::runtimes
