find_package(GTest REQUIRED)
include(GoogleTest)

foreach(folder programs unit system vm package released layers bench)
  add_subdirectory(${folder})
endforeach()
if(ALLOCPROF_SANITIZE)
  add_subdirectory(fuzz)
endif()
