# docs/deployment.md has the commands. CMAKE_PREFIX_PATH must lead to torch and to fastanchors.
cmake_minimum_required(VERSION 3.18)
project(detect CXX)

option(WITH_CUDA "Also run packages that were compiled for a GPU" OFF)

# find_package(Torch) serves too, but beside a CUDA build of torch it needs the whole CUDA toolkit.
find_path(TORCH_CONFIG TorchConfig.cmake PATH_SUFFIXES Torch share/cmake/Torch REQUIRED)
get_filename_component(config "${TORCH_CONFIG}" REALPATH)  # conda's is a link
get_filename_component(torch_home "${config}/../../.." ABSOLUTE)
list(PREPEND CMAKE_PREFIX_PATH "${torch_home}")
find_path(TORCH_HEADERS ATen/ATen.h REQUIRED)
find_library(TORCH torch REQUIRED)
find_library(TORCH_CPU torch_cpu REQUIRED)
find_library(TORCH_C10 c10 REQUIRED)

add_executable(detect detect.cpp)
target_compile_features(detect PRIVATE cxx_std_20)
target_include_directories(detect SYSTEM PRIVATE "${TORCH_HEADERS}")
target_link_directories(detect PRIVATE "${torch_home}/lib")  # conda has a newer libstdc++ there
target_link_libraries(detect PRIVATE "${TORCH}" "${TORCH_CPU}" "${TORCH_C10}")

if(WITH_CUDA)
  find_library(TORCH_CUDA torch_cuda REQUIRED)
  find_package(fastanchors REQUIRED COMPONENTS cuda)
  target_link_libraries(detect PRIVATE "${TORCH_CUDA}" fastanchors::cuda)
else()
  find_package(fastanchors REQUIRED)
  target_link_libraries(detect PRIVATE fastanchors::ops)
endif()
