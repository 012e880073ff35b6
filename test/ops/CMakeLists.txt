if(SHARDC_COMPILER)
  add_executable(register-ops Inputs/register.c)
  target_link_libraries(register-ops PRIVATE shardc-lib)
endif()
