# Installation rules, and the CPack configuration for the .deb.
include(GNUInstallDirs)

configure_file(packaging/pgspindle.1.in pgspindle.1 @ONLY)
install(TARGETS pgspindle)
install(FILES ${PROJECT_BINARY_DIR}/pgspindle.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
install(FILES packaging/pgspindle.env.example DESTINATION ${CMAKE_INSTALL_DATADIR}/pgspindle)
install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DOCDIR} RENAME copyright)
install(FILES CHANGELOG.md README.md SECURITY.md TYPE DOC)
install(DIRECTORY docs examples TYPE DOC)
# protozero is header-only, so the executable contains its code, and its licence requires the notice.
install(FILES ${protozero_include_directory}/../share/doc/libprotozero-dev/copyright
        DESTINATION ${CMAKE_INSTALL_DOCDIR}/bundled RENAME protozero OPTIONAL)
if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  install(FILES packaging/pgspindle.service DESTINATION lib/systemd/system)

  install(FILES ${runtime_libraries} DESTINATION lib/pgspindle)
  # An RPATH, unlike a RUNPATH, also serves the libraries' own dependencies.
  install(CODE "execute_process(
    COMMAND \"${PATCHELF}\" --force-rpath --set-rpath $ORIGIN/../lib/pgspindle
            \"\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}/${CMAKE_INSTALL_BINDIR}/pgspindle\"
    COMMAND_ERROR_IS_FATAL ANY)")
  configure_file(packaging/gcc-runtime.in gcc-runtime @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/gcc-runtime DESTINATION ${CMAKE_INSTALL_DOCDIR}/bundled)
endif()

set(CPACK_GENERATOR DEB)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "The pgspindle authors")
set(CPACK_PACKAGE_DESCRIPTION "Serves PostgreSQL functions over JSON-RPC and MCP, with live queries and events,
and with PostgreSQL's roles, grants and row-level security as the only authorization.")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION database)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS "adduser, init-system-helpers")
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS ca-certificates)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS postgresql)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA postinst prerm postrm)
list(TRANSFORM CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA PREPEND ${PROJECT_SOURCE_DIR}/packaging/debian/)
include(CPack)
