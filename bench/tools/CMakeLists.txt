# Programs that the benchmarks need and users do not. They reach behind the public header.
foreach(name held_out hunt measure_pools replay retime survey)
  add_executable(${name} ${name}.c subject.c)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)
  target_link_libraries(${name} PRIVATE core)
endforeach()
target_sources(replay PRIVATE pools.c pool_measurer.c)
