find_package(Threads REQUIRED)
find_package(Boost 1.81 REQUIRED CONFIG COMPONENTS program_options)
find_package(OpenSSL 3 REQUIRED)
find_package(spdlog REQUIRED)
find_package(simdjson REQUIRED)
find_package(prometheus-cpp REQUIRED)
find_path(protozero_include_directory protozero/pbf_writer.hpp REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(system REQUIRED IMPORTED_TARGET
  libpq
  libnghttp2
  cjose
  libcbor
  libcurl
  libzip
  zlib
  re2
  libpcre2-8
  libutf8proc)

add_library(spindle_libraries INTERFACE)
target_link_libraries(spindle_libraries INTERFACE
  Threads::Threads
  Boost::program_options
  OpenSSL::SSL
  spdlog::spdlog
  simdjson::simdjson
  prometheus-cpp::core
  PkgConfig::system)
target_include_directories(spindle_libraries SYSTEM INTERFACE ${protozero_include_directory})
# Asio and Beast are compiled once, in async/asio.cpp and http/beast.cpp.
target_compile_definitions(spindle_libraries INTERFACE BOOST_ASIO_SEPARATE_COMPILATION BOOST_BEAST_SEPARATE_COMPILATION)
