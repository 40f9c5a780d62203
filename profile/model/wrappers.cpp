#include "profile/model/wrappers.h"

#include <algorithm>
#include <initializer_list>

#include "base/text.h"

namespace allocprof::profile {
namespace {

using Words = std::initializer_list<std::string_view>;

constexpr Words kWrapperPrefixes = {
    // C++
    "operator new", "std::", "__gnu_cxx::", "__cxa_", "__cxxabiv1::",
    // Rust
    "alloc::", "<alloc::", "core::", "<core::", "<std::", "hashbrown::", "<hashbrown::", "__rust_", "__rdl_",
    "__rustc::",
    // C libraries
    "__libc_", "__GI_", "_IO_", "_obstack_", "g_slice_", "g_strdup",
    // Stand-ins for frames
    "[truncated]"};

constexpr Words kWrapperNames = {"_start",
                                 "strdup",
                                 "strndup",
                                 "__strdup",
                                 "__strndup",
                                 "wcsdup",
                                 "asprintf",
                                 "vasprintf",
                                 "reallocarray",
                                 "memalign",
                                 "posix_memalign",
                                 "aligned_alloc",
                                 "valloc",
                                 "pvalloc",
                                 "xstrdup",
                                 "xstrndup",
                                 "xmemdup",
                                 "xreallocarray",
                                 "xnmalloc",
                                 "xzalloc",
                                 "zstrdup",
                                 "sqlite3MemMalloc",
                                 "sqlite3MemRealloc",
                                 "dbMallocRawFinish",
                                 "mallocWithAlarm",
                                 "sqlite3Malloc",
                                 "sqlite3MallocZero",
                                 "sqlite3Realloc",
                                 "sqlite3DbMallocRaw",
                                 "sqlite3DbMallocRawNN",
                                 "sqlite3DbMallocZero"};

// A family, a verb and a variant make xmalloc, ztrymalloc_usable, g_malloc0_n or CRYPTO_zalloc, but not a
// program's test_malloc or do_realloc.
constexpr Words kAllocatorFamilies = {"", "x", "z", "ztry", "g_", "g_try_", "CRYPTO_", "sqlite3_", "av_"};
constexpr Words kAllocatorVerbs = {"malloc", "calloc", "realloc", "zalloc"};
constexpr Words kAllocatorVariants = {"", "0", "64", "x", "z", "_n", "0_n", "_usable", "_usable_internal"};

constexpr Words kLibrarySources = {"/include/c++/", "/absl/container/", "/library/alloc/", "/library/core/",
                                   "/library/std/"};

constexpr Words kSystemLibraries = {"libc.so",    "libc-2.", "libc.musl",  "ld-linux",  "ld-musl",   "ld-2.",
                                    "libstdc++.", "libc++.", "libc++abi.", "libgcc_s.", "libpthread"};

constexpr Words kSystemHeaderFolders = {"/usr/include/", "/usr/local/include/", "/usr/lib/gcc/",
                                        "/usr/lib/llvm"};
// Where projects and package managers keep other people's headers.
constexpr Words kForeignHeaderFolders = {"/third_party/", "/third-party/", "/thirdparty/", "/3rdparty/",
                                         "/vendor/",      "/external/",    "/extern/",     "/deps/",
                                         "/_deps/",       "/subprojects/", "/vcpkg",       "/.conan"};
constexpr Words kHeaderSuffixes = {"h", "hh", "hpp", "hxx", "inl", "ipp", "tcc"};
constexpr Words kCrateFolders = {"cargo/registry/", "cargo/git/"};
// These are known without debug information, and wherever their one header was copied to.
constexpr Words kLibraryNamespaces = {
    "absl::",      "boost::",    "Eigen::", "fmt::",        "folly::",  "google::protobuf::", "nlohmann::",
    "rapidjson::", "simdjson::", "serde::", "serde_json::", "<serde::", "<serde_json::"};
constexpr Words kInstalledFolders = {"/usr/lib", "/usr/bin/", "/usr/sbin/", "/lib/",
                                     "/lib64/",  "/bin/",     "/sbin/",     "["};

template <class List = Words>
bool has_prefix(std::string_view text, const List& prefixes) {
  return std::ranges::any_of(prefixes, [text](std::string_view prefix) { return text.starts_with(prefix); });
}

template <class List>
bool is_among(std::string_view text, const List& words) {
  return std::ranges::find(words, text) != words.end();
}

template <class List = Words>
bool has_any(std::string_view text, const List& parts) {
  return std::ranges::any_of(parts, [text](std::string_view part) { return text.find(part) != text.npos; });
}

bool is_allocator_name(std::string_view name, const RuntimeTraits& traits) {
  return std::ranges::any_of(kAllocatorVerbs, [&](std::string_view verb) {
    const size_t at = name.find(verb);
    if (at == std::string_view::npos) return false;
    const std::string_view family = name.substr(0, at);
    return (is_among(family, kAllocatorFamilies) || is_among(family, traits.malloc_prefixes)) &&
           is_among(name.substr(at + verb.size()), kAllocatorVariants);
  });
}

// Rust's "<T as alloc::string::ToString>::to_string" is the library's; a program's impl of its traits is not.
bool is_blanket_impl(std::string_view name) {
  return has_prefix(name, {"<T as alloc::", "<T as core::", "<str as alloc::", "<u8 as alloc::"});
}

}  // namespace

std::string_view qualified_name(std::string_view signature) {
  constexpr std::string_view kAnonymous = "(anonymous namespace)";
  size_t start = 0;
  int depth = 0;
  for (size_t i = 0; i < signature.size(); ++i) {
    const char c = signature[i];
    if (depth == 0 && c == 'o' && signature.substr(i).starts_with("operator")) {
      return signature.substr(start, signature.find('(', i + sizeof "operator") - start);
    }
    if (c == '(' && signature.substr(i).starts_with(kAnonymous)) {
      i += kAnonymous.size() - 1;
    } else if (c == '(' && depth == 0 && i > start && signature[i - 1] != '.' && signature[i - 1] != '!') {
      return signature.substr(start, i - start);
    } else if (c == '<' || c == '(' || c == '[' || c == '{') {
      ++depth;
    } else if (c == '>' || c == ')' || c == ']' || c == '}') {
      --depth;
    } else if (c == ' ' && depth == 0 && signature.find('(', i) != std::string_view::npos) {
      start = i + 1;
    }
  }
  return signature.substr(start);
}

bool is_wrapper(const Function& function, const RuntimeTraits& traits) {
  const std::string_view name = qualified_name(function.name);
  if (has_prefix(name, kWrapperPrefixes) || has_prefix(name, traits.wrapper_prefixes) ||
      is_blanket_impl(name))
    return true;
  // Compilers name their copies of a function "f.part.0" or "f.constprop.1".
  const size_t copy =
      std::min({name.find(".part."), name.find(".constprop."), name.find(".isra."), name.find(".cold")});
  const std::string_view original = name.substr(0, copy);
  return is_among(original, kWrapperNames) || is_among(original, traits.wrapper_names) ||
         is_allocator_name(original, traits) || has_any(function.file, kLibrarySources) ||
         has_part(function.file, traits.wrapper_sources);
}

bool has_part(std::string_view text, const RuntimeTraits::List& parts) { return has_any(text, parts); }

bool is_allocator_entry(std::string_view function) {
  if (function.find("lloc") == std::string_view::npos &&
      function.find("operator new") == std::string_view::npos)
    return false;
  const std::string_view name = qualified_name(function);
  const std::string_view last = name.substr(name.rfind(':') + 1);
  return has_prefix(last, {"operator new", "__rust_alloc", "__rust_realloc", "__rg_"}) ||
         name.starts_with("alloc::alloc::") ||
         has_any(name, {"::GlobalAlloc>::", "::GlobalAlloc::", " as core::alloc::Allocator>::"}) ||
         (last == "allocate" &&
          has_prefix(name, {"std::allocator_traits<", "std::__1::allocator_traits<", "std::pmr::"}));
}

bool sounds_like_allocator(std::string_view function) {
  const std::string_view name = qualified_name(function);
  const std::string_view last = name.substr(name.rfind(':') + 1);
  return !is_unnamed(name) && (has_any(last, {"alloc", "Alloc", "memalign"}) || last.ends_with("dup"));
}

// D, Go and OCaml put dots between the parts of a name.
bool uses_malloc(std::string_view function) {
  const std::string_view start = function.substr(0, function.find_first_of("<("));
  return is_unnamed(function) || (start.find('.') == std::string_view::npos && !start.starts_with("caml"));
}

bool is_unnamed(std::string_view function) {
  return function.starts_with("0x") || function.find("+0x") != std::string_view::npos;
}

bool is_third_party(const Function& function) {
  const std::string_view file = function.file;
  const bool is_header = is_among(file.substr(file.rfind('.') + 1), kHeaderSuffixes);
  return has_prefix(file, kSystemHeaderFolders) || (is_header && has_any(file, kForeignHeaderFolders)) ||
         (file.ends_with(".rs") && has_any(file, kCrateFolders)) ||
         has_prefix(qualified_name(function.name), kLibraryNamespaces);
}

bool is_installed(std::string_view path) { return has_prefix(path, kInstalledFolders); }

bool is_programs_source(std::string_view file, const RuntimeTraits& traits) {
  if (file.empty() || file.starts_with("[truncated]")) return false;
  return !has_prefix(file, traits.internal_files) || has_prefix(file, traits.ordinary_files);
}

bool is_system_library(std::string_view path, const RuntimeTraits& traits) {
  return has_prefix(base_name(path), kSystemLibraries) || has_prefix(base_name(path), traits.libraries);
}

}  // namespace allocprof::profile
