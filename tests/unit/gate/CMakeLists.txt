allocprof_unit_test(gate)
