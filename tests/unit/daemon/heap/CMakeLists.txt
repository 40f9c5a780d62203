find_package(rapidcheck REQUIRED)
allocprof_unit_test(heap allocprof_heap rapidcheck)
