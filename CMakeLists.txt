# Each folder cpp/<name>/ becomes one plain shared library per instruction set, _<name>_<set>.so, and
# chains/native.py loads the best that the processor can run. Separate libraries keep the sources free of
# dispatch code, and stop the linker from handing an AVX copy of an inline function to the baseline.
#
# `pip install` builds them all. To work on one, with src/ on PYTHONPATH:
#
#   make kernels LIBRARY=discrete SETS=avx2

cmake_minimum_required(VERSION 3.20)
project(conjugax LANGUAGES NONE)

option(CONJUGAX_KERNELS "Build the C++ kernels" ON)
if(NOT CONJUGAX_KERNELS)
  return()
endif()

include(CheckLanguage)
check_language(CXX)
if(NOT CMAKE_CXX_COMPILER)
  message(WARNING "No C++ compiler was found: conjugax will run on its slower JAX path.")
  return()
endif()
enable_language(CXX)
if(MSVC)
  message(WARNING "The kernels need GCC or Clang, such as MinGW-w64's: conjugax will run on its slower JAX path.")
  return()
endif()

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_SHARED_MODULE_PREFIX "_")
set(CMAKE_SHARED_MODULE_SUFFIX ".so")

find_package(Threads REQUIRED)
find_package(Python REQUIRED COMPONENTS Interpreter)
execute_process(
  COMMAND "${Python_EXECUTABLE}" -c "import jaxlib; print(jaxlib.__path__[0])"
  OUTPUT_VARIABLE jaxlib OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)

if(MINGW)
  add_link_options(-static)  # Users have none of MinGW's own libraries.
endif()
if(MINGW AND CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  # There GCC aligns the stack to 16 bytes only, yet spills wider vectors as if they were aligned (its bug 54412).
  include(CheckCXXCompilerFlag)
  check_cxx_compiler_flag(-Wa,-muse-unaligned-vector-move CONJUGAX_UNALIGNED)
  if(CONJUGAX_UNALIGNED)
    add_compile_options(-Wa,-muse-unaligned-vector-move)
  else()
    message(WARNING "The AVX kernels need binutils 2.38 or later on Windows, so only the baseline is built.")
    set(CONJUGAX_SETS baseline)
  endif()
endif()

include(CheckCXXSymbolExists)
check_cxx_symbol_exists(__x86_64__ "" CONJUGAX_X86)
if(NOT CONJUGAX_X86)
  set(CONJUGAX_SETS baseline)
elseif(NOT CONJUGAX_SETS)
  set(CONJUGAX_SETS baseline avx2 avx512)
endif()
if(NOT CONJUGAX_LIBRARIES)
  file(GLOB CONJUGAX_LIBRARIES RELATIVE "${PROJECT_SOURCE_DIR}/cpp" cpp/*)
  list(REMOVE_ITEM CONJUGAX_LIBRARIES common)
endif()

# The kernels are vectorised by hand, so all that they need of GCC's slow -O3 is the unrolling of short loops.
# Few x86 processors lack AVX2, and their baseline is optimised less still.
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  add_compile_options($<$<CONFIG:Release>:-O2> -fno-tree-vectorize)
  set(unrolling -fpeel-loops)
endif()
set(flags_baseline ${unrolling})
if(CONJUGAX_X86)
  set(flags_baseline $<$<CONFIG:Release>:-O1>)
endif()
set(flags_avx2 ${unrolling} -mavx2 -mfma -mbmi -mbmi2)
set(flags_avx512 ${flags_avx2} -mavx512f -mavx512dq -mavx512bw -mavx512vl)
# Never -ffast-math: the kernels rely on infinities and NaN.
add_compile_options(-ffp-contract=fast -fno-math-errno -Wall -Wextra)
include_directories(cpp)
# A library's files are compiled as one, so that its headers are read once.
set(CMAKE_UNITY_BUILD ON)

# What needs no vectors, the binding to XLA above all, is compiled once for every library.
file(GLOB sources CONFIGURE_DEPENDS cpp/common/*.cc)
list(FILTER sources EXCLUDE REGEX "/cpu.cc$")
add_library(common OBJECT ${sources})
set_target_properties(common PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_include_directories(common SYSTEM PRIVATE "${jaxlib}/include")
target_compile_options(common PRIVATE $<$<CONFIG:Release>:-O1>)
target_link_libraries(common PUBLIC Threads::Threads)

add_library(cpu MODULE cpp/common/cpu.cc)
install(TARGETS cpu DESTINATION conjugax/chains)

foreach(name IN LISTS CONJUGAX_LIBRARIES)
  file(GLOB sources CONFIGURE_DEPENDS "cpp/${name}/*.cc")
  if(NOT sources)
    continue()
  endif()
  foreach(set IN LISTS CONJUGAX_SETS)
    set(target ${name}_${set})
    add_library(${target} MODULE ${sources})
    target_compile_options(${target} PRIVATE ${flags_${set}})
    target_link_libraries(${target} PRIVATE common)
    install(TARGETS ${target} DESTINATION conjugax/chains)
  endforeach()
endforeach()
