// The traits for a profile that states none: a file from the first release, or one that another tool wrote or
// rewrote. This list is frozen so that such files keep their sites; a runtime describes itself in its own
// folder.
#include "profile/model/wrappers.h"

namespace allocprof::profile {

const RuntimeTraits& traits_of(const Symbols& symbols) {
  static const RuntimeTraits kFirstRelease{
      .wrapper_prefixes = {"mi_heap_",
                           "PyMem_",
                           "_PyMem_",
                           "_d_",
                           "core.internal.",
                           "core.memory.",
                           "core.lifetime.",
                           "core.thread.",
                           "core.exception.",
                           "core.gc.",
                           "rt.",
                           "_aa",
                           "object.",
                           "std.",
                           "_DThn16_4core",
                           "_DTi16_D4core",
                           "caml_",
                           "Stdlib.",
                           "Camlinternal",
                           "camlStdlib",
                           "camlCamlinternal",
                           "ruby_x",
                           "objspace_x",
                           "runtime."},
      .wrapper_names = {"gc_qalloc", "gc_extend", "_PyObject_Malloc", "_PyObject_Calloc", "_PyObject_Realloc",
                        "PyObject_Malloc", "PyObject_Calloc", "PyObject_Realloc"},
      .malloc_prefixes = {"je_", "_rjem_", "tc_", "mi_", "gc_"},
      .wrapper_sources = {"/include/d/"},
      .libraries = {"libjemalloc", "libtcmalloc", "libmimalloc", "libdruntime", "libphobos2", "libgphobos",
                    "libgdruntime"},
      .internal_files = {"<internal:", "<frozen importlib."},
      .ordinary_files = {"<internal:/"},
      // Without these, a diff of such a file and a new one would charge the same blocks to different lines.
      .package_sources = {"/site-packages/", "/dist-packages/"},
      .standard_sources = {"/lib/python3.", "<frozen "}};
  return symbols.traits ? *symbols.traits : kFirstRelease;
}

}  // namespace allocprof::profile
