# The kernels: one library for each instruction set, from one source. rbmjax loads the best.
cmake_minimum_required(VERSION 3.24)
project(rbmjax LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_SHARED_MODULE_SUFFIX .so)
# Only the source says where to fuse a multiply and an add, so that every build sums alike.
add_compile_options(-ffp-contract=off)

find_package(Python REQUIRED COMPONENTS Interpreter)
function(include_from package folder)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -c
            "import importlib.util as u; print(*u.find_spec('${package}').submodule_search_locations)"
    OUTPUT_VARIABLE root OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  include_directories(SYSTEM "${root}/${folder}")
endfunction()
include_from(jaxlib include)
include_from(pythran .)  # xsimd's headers, which have no package of their own on PyPI

set(source rbmjax/kernels/src)
set(kernels adam.cc chains.cc convolution.cc edges.cc product.cc random.cc rounding.cc softplus.cc
            sums.cc)
list(TRANSFORM kernels PREPEND ${source}/)
add_library(handlers OBJECT ${source}/handlers.cc)
add_library(processor MODULE ${source}/processor.cc)
install(TARGETS processor DESTINATION rbmjax/kernels)
# By this copy, a clone tells whether these are the kernels of its own source.
install(DIRECTORY ${source} DESTINATION rbmjax/kernels FILES_MATCHING PATTERN *.cc PATTERN *.h)

function(add_instruction_set name)
  add_library(${name} MODULE ${kernels})
  set_target_properties(${name} PROPERTIES UNITY_BUILD ON)
  target_compile_options(${name} PRIVATE ${ARGN})
  target_link_libraries(${name} PRIVATE handlers)
  install(TARGETS ${name} DESTINATION rbmjax/kernels)
endfunction()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_instruction_set(avx2 -mavx2 -mfma -mpopcnt -mbmi)
  add_instruction_set(avx512 -mavx512f -mavx512cd -mavx512dq -mavx512bw -mfma -mpopcnt -mbmi)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  add_instruction_set(neon)
endif()
