find_package(nlohmann_json REQUIRED)

allocprof_library(cli allocprof_profile nlohmann_json::nlohmann_json)
foreach(folder flags inspect top run symbolize app)
  add_subdirectory(${folder})
endforeach()
