find_library(ZYDIS_LIBRARY Zydis REQUIRED)
allocprof_library(binary allocprof_base fmt::fmt ${ZYDIS_LIBRARY})
