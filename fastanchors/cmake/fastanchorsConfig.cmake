# For find_package(fastanchors), with fastanchors.cmake_prefix_path on CMAKE_PREFIX_PATH.
#
#   fastanchors::ops    registers torch.ops.fastanchors, with the CPU kernels
#   fastanchors::cuda   the same with the CUDA kernels too, if this install has them
#
# Link them after torch's libraries, which bring the CUDA runtime. Neither needs Python.

function(_fastanchors_import target file)
  get_filename_component(path "${CMAKE_CURRENT_LIST_DIR}/../${file}" ABSOLUTE)
  if(EXISTS "${path}" AND NOT TARGET ${target})
    add_library(${target} SHARED IMPORTED)
    # A program calls nothing in them by name, so the linker could drop them as unused.
    set_target_properties(${target} PROPERTIES
      IMPORTED_LOCATION "${path}"
      INTERFACE_LINK_OPTIONS "LINKER:--no-as-needed"
      INTERFACE_LINK_LIBRARIES "${ARGN}")
  endif()
endfunction()

_fastanchors_import(fastanchors::ops libfastanchors.so)
_fastanchors_import(fastanchors::cuda libfastanchors_cuda.so fastanchors::ops)

if(NOT TARGET fastanchors::ops)
  set(fastanchors_FOUND FALSE)
  set(fastanchors_NOT_FOUND_MESSAGE "This copy of fastanchors is not built. Install it with pip.")
elseif("cuda" IN_LIST fastanchors_FIND_COMPONENTS AND NOT TARGET fastanchors::cuda)
  set(fastanchors_FOUND FALSE)
  set(fastanchors_NOT_FOUND_MESSAGE
    "fastanchors was built without CUDA kernels. Put nvcc on PATH and install it again.")
endif()
