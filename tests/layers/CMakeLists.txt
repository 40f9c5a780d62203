add_test(NAME Layers.EachKindOfFaultIsFound COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check)
set_tests_properties(Layers.EachKindOfFaultIsFound PROPERTIES LABELS system TIMEOUT 60)
