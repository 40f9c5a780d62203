file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(bench ${sources})
allocprof_compile_quickly(bench)
target_link_libraries(bench PRIVATE system_support ${CMAKE_DL_LIBS})
