allocprof_library(runtimes allocprof_base allocprof_binary)
file(GLOB runtimes CONFIGURE_DEPENDS */*.cpp)
target_sources(allocprof_runtimes PRIVATE ${runtimes})
