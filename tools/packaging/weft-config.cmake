if(NOT TARGET weft::weft)
  get_filename_component(_weft_libraries "${CMAKE_CURRENT_LIST_DIR}/../.." REALPATH)
  get_filename_component(_weft_prefix "${_weft_libraries}" DIRECTORY)
  add_library(weft::weft SHARED IMPORTED)
  set_target_properties(weft::weft PROPERTIES
    IMPORTED_LOCATION "${_weft_libraries}/libweft.so.0"
    IMPORTED_SONAME libweft.so.0
    INTERFACE_INCLUDE_DIRECTORIES "${_weft_prefix}/include"
    INTERFACE_LINK_OPTIONS -pthread)
endif()
