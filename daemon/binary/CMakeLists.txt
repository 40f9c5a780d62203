find_library(ZYDIS_LIBRARY Zydis REQUIRED)
find_library(IBERTY_LIBRARY iberty REQUIRED)
pkg_check_modules(DEBUG_READERS REQUIRED IMPORTED_TARGET GLOBAL libdw libelf zlib libzstd liblzma)
allocprof_library(binary allocprof_base fmt::fmt PkgConfig::DEBUG_READERS ${ZYDIS_LIBRARY} ${IBERTY_LIBRARY})
