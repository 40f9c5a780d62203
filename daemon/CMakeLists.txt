foreach(folder binary runtimes capture inject process stacks heap serve)
  add_subdirectory(${folder})
endforeach()
