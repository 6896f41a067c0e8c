cmake_minimum_required(VERSION 4.4)
project(pgspindle VERSION 0.2.0 DESCRIPTION "PostgreSQL functions as a secure API" LANGUAGES CXX)

include(cmake/compiler.cmake)
include(cmake/libraries.cmake)
include(cmake/embed.cmake)
include(cmake/runtime.cmake)
include(cmake/unity.cmake)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cpp)
list(FILTER sources EXCLUDE REGEX "src/cli/main\\.cpp$")
embed_directories(embedded_source client sql web)

# An object library, because a static library would require gcc-ar for link-time optimization.
add_library(spindle OBJECT ${sources} ${embedded_source})
add_dependencies(spindle runtime_copies)
compile_by_directory(spindle ${sources})
target_include_directories(spindle PUBLIC src)
target_link_libraries(spindle PUBLIC spindle_libraries)
set_source_files_properties(src/base/version.cpp PROPERTIES COMPILE_DEFINITIONS PGSPINDLE_VERSION="${PROJECT_VERSION}")

add_executable(pgspindle src/cli/main.cpp)
target_link_libraries(pgspindle PRIVATE spindle)
include(cmake/install.cmake)
if(PGSPINDLE_FUZZ)
  include(cmake/fuzz.cmake)
endif()

find_package(GTest)
if(GTest_FOUND)
  file(GLOB_RECURSE unit_sources CONFIGURE_DEPENDS tests/unit/*.cpp)
  add_executable(unit_tests EXCLUDE_FROM_ALL ${unit_sources})
  target_link_libraries(unit_tests PRIVATE spindle GTest::gtest_main rapidcheck)
  compile_by_directory(unit_tests ${unit_sources})
  target_precompile_headers(unit_tests PRIVATE <gmock/gmock.h> <gtest/gtest.h> <rapidcheck.h>)
  # Test code compiles several times faster without optimization.
  target_compile_options(unit_tests PRIVATE -O0 -U_FORTIFY_SOURCE)
endif()
