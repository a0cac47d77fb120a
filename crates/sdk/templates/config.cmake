# ipusim's stand-in for the packages of the Poplar SDK. Each defines all the targets.
get_filename_component(_ipusim_root "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
foreach(_ipusim_name @LIBRARIES@)
  if(NOT TARGET ${_ipusim_name})
    add_library(${_ipusim_name} SHARED IMPORTED)
    set_target_properties(${_ipusim_name} PROPERTIES
      IMPORTED_LOCATION "${_ipusim_root}/lib/libpoplar.so"
      IMPORTED_SONAME libpoplar.so
      INTERFACE_INCLUDE_DIRECTORIES "${_ipusim_root}/include")
  endif()
endforeach()
unset(_ipusim_root)
