#include "daemon/inspect/walkers/other_heaps.h"

namespace allocprof::inspect {
namespace {

// A heap is known by the start of its library's name, or by a symbol or a section of the program.
struct HeapMarks {
  OtherHeap heap;
  std::string_view library;
  std::string_view symbol;
  std::string_view section;
};

constexpr HeapMarks kHeapMarks[] = {
    {{"tcmalloc"}, "libtcmalloc", "tc_malloc"},
    {{"mimalloc"}, "libmimalloc", "mi_malloc"},
    {{"musl"}, "ld-musl", "__malloc_context"},
    {{"this build of jemalloc"}, "libjemalloc", "mallocx"},
    {{kGoHeap, true}, "", "", ".go.buildinfo"},
    {{"Java", true}, "libjvm.so"},
    {{"V8", true}, "libnode.so", "node_module_register"},
    {{"Ruby", true}, "libruby", "rb_gc_count"},
    {{"D", true}, "libdruntime", "gc_malloc"},
};

bool has_marks(const LoadedFile& file, const HeapMarks& marks) {
  if (!marks.library.empty() && file.name.starts_with(marks.library)) return true;
  if (!file.is_program || file.elf() == nullptr) return false;
  return (!marks.section.empty() && file.elf()->has_section(marks.section)) ||
         (!marks.symbol.empty() && !file.elf()->find_symbols({marks.symbol}).empty());
}

}  // namespace

const LoadedFile* find_python(const std::vector<LoadedFile>& files) {
  // A program that is linked to the library may have a copy of its data, but not of its functions.
  const auto found = std::ranges::find_if(files, [](const LoadedFile& file) {
    if (file.name.starts_with("libpython3.")) return !file.name.starts_with("libpython3.so");
    if (file.elf() == nullptr) return file.name.starts_with("python3");
    return file.is_program && !file.elf()->find_symbols({"PyObject_Malloc"}).empty();
  });
  return found != files.end() ? &*found : nullptr;
}

std::vector<OtherHeap> find_other_heaps(const std::vector<LoadedFile>& files, const Listing& listing) {
  std::vector<OtherHeap> heaps;
  for (const HeapMarks& marks : kHeapMarks) {
    if (marks.library == "libjemalloc" && listing.totals_of(Allocator::kJemalloc).is_present()) continue;
    if (std::ranges::any_of(files, [&](const LoadedFile& file) { return has_marks(file, marks); }))
      heaps.push_back(marks.heap);
  }
  // Only that build exports this function. It keeps its objects in a mimalloc of its own.
  const LoadedFile* python = find_python(files);
  if (python != nullptr && python->elf() != nullptr &&
      !python->elf()->find_symbols({"_Py_DecRefShared"}).empty())
    heaps.push_back({"free-threaded Python", true});
  return heaps;
}

}  // namespace allocprof::inspect
