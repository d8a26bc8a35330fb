cmake_minimum_required(VERSION 3.18)
project(maskahead LANGUAGES CXX)

option(MASKAHEAD_WERROR "Treat compiler warnings as errors" OFF)
option(MASKAHEAD_PORTABLE "Leave out the AVX2 kernels, which are otherwise chosen at run time" OFF)
set(MASKAHEAD_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined or thread")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)
find_package(Threads REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS csrc/*.cpp)
if(MASKAHEAD_SANITIZE)
  add_compile_options(-fsanitize=${MASKAHEAD_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer -g)
  add_compile_options(-UNDEBUG -D_GLIBCXX_ASSERTIONS)  # these builds also run the assertions
  add_link_options(-fsanitize=${MASKAHEAD_SANITIZE})
  set(keep_symbols NOSTRIP)
endif()
nanobind_add_module(_core NOMINSIZE NB_SUPPRESS_WARNINGS ${keep_symbols} ${sources})
target_include_directories(_core PRIVATE csrc)
target_link_libraries(_core PRIVATE Threads::Threads)
target_compile_options(_core PRIVATE -Wall -Wextra $<$<BOOL:${MASKAHEAD_WERROR}>:-Werror>)
target_compile_definitions(_core PRIVATE $<$<BOOL:${MASKAHEAD_PORTABLE}>:MASKAHEAD_PORTABLE>)

install(TARGETS _core LIBRARY DESTINATION maskahead/grammars)
