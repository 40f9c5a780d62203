find_package(nlohmann_json REQUIRED)
find_package(ZLIB REQUIRED)

# Tests spend their time compiling and waiting; one translation unit parses the heavy headers once.
function(allocprof_compile_quickly target)
  target_compile_options(${target} PRIVATE -O0)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
endfunction()

file(GLOB sources CONFIGURE_DEPENDS support/*.cpp)
add_library(system_support STATIC ${sources})
allocprof_compile_quickly(system_support)
target_link_libraries(system_support PUBLIC allocprof_base GTest::gmock nlohmann_json::nlohmann_json ZLIB::ZLIB)
target_compile_definitions(system_support PRIVATE
  ALLOCPROF_SOURCE_DIR="${PROJECT_SOURCE_DIR}" ALLOCPROF_BUILD_DIR="${CMAKE_BINARY_DIR}")

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(system_test ${sources})
allocprof_compile_quickly(system_test)
target_link_libraries(system_test PRIVATE system_support allocprof_proto)
# The list of tests is read again when the program changes, so a new case must relink it.
file(GLOB cases CONFIGURE_DEPENDS ../cases/[a-z]*.*)
set_target_properties(system_test PROPERTIES LINK_DEPENDS "${cases}")
gtest_discover_tests(system_test DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES
  PROPERTIES LABELS system TIMEOUT 300)

add_custom_target(system_tests)
add_dependencies(system_tests system_test test_programs)
foreach(program allocprof allocprofd)
  if(TARGET ${program})
    add_dependencies(system_tests ${program})
  endif()
endforeach()
