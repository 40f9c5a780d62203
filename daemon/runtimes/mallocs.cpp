#include "daemon/runtimes/mallocs.h"

#include "daemon/runtimes/glibc/glibc.h"
#include "daemon/runtimes/jemalloc/jemalloc.h"
#include "daemon/runtimes/mimalloc/mimalloc.h"
#include "daemon/runtimes/musl/musl.h"
#include "daemon/runtimes/tcmalloc/tcmalloc.h"

namespace allocprof::runtimes {

void recognise_mallocs(const binary::ElfFile& file, Findings& findings) {
  const MallocSymbols symbols(file);
  for (const auto recognise_one :
       {recognise_jemalloc, recognise_tcmalloc, recognise_mimalloc, recognise_glibc, recognise_musl}) {
    recognise_one(symbols, findings);
  }
}

}  // namespace allocprof::runtimes
