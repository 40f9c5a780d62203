file(GLOB sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/views_bench\\.cpp$")
add_executable(bench ${sources})
allocprof_compile_quickly(bench)
target_link_libraries(bench PRIVATE system_support ${CMAKE_DL_LIBS})

add_executable(views_bench views_bench.cpp)
target_link_libraries(views_bench PRIVATE allocprof_formats system_support)
