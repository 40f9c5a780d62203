foreach(folder model views formats)
  add_subdirectory(${folder})
endforeach()
