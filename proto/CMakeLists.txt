find_package(Protobuf REQUIRED)
find_package(ZLIB REQUIRED)
find_package(CLI11 REQUIRED)

set(schemas control explain requests pprof evidence)
foreach(schema ${schemas})
  set(stem ${ALLOCPROF_GENERATED_DIR}/proto/${schema})
  add_custom_command(OUTPUT ${stem}.pb.cc ${stem}.pb.h
    COMMAND protobuf::protoc -I${PROJECT_SOURCE_DIR} --cpp_out=${ALLOCPROF_GENERATED_DIR} proto/${schema}.proto
    DEPENDS ${schema}.proto)
  list(APPEND generated ${stem}.pb.cc)
endforeach()
add_library(allocprof_schemas STATIC ${generated})
target_include_directories(allocprof_schemas SYSTEM PUBLIC ${ALLOCPROF_GENERATED_DIR})
target_link_libraries(allocprof_schemas PUBLIC protobuf::libprotobuf-lite)

allocprof_library(proto allocprof_base allocprof_schemas absl::flat_hash_map absl::strings
  ZLIB::ZLIB CLI11::CLI11)
file(GLOB assets CONFIGURE_DEPENDS page/* ${PROJECT_SOURCE_DIR}/third_party/d3-*/*)
target_sources(allocprof_proto PRIVATE page/assets.S)
set_source_files_properties(page/assets.S PROPERTIES OBJECT_DEPENDS "${assets}")
if(NOT ALLOCPROF_SANITIZE)
  # Optimising CLI11 takes longer than all the parsing it will ever do.
  set_source_files_properties(flags.cpp PROPERTIES COMPILE_OPTIONS -O0)
endif()
