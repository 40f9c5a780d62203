find_package(Protobuf REQUIRED)

set(schemas control explain requests pprof heap_stats)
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

allocprof_library(proto allocprof_base allocprof_schemas)
