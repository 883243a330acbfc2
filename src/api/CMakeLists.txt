ferrule_layer(api USES engine import LIBRARIES ${CMAKE_DL_LIBS})

# The library that other projects link, as Ferrule::ferrule.
add_library(ferrule_shared SHARED)
add_library(Ferrule::ferrule ALIAS ferrule_shared)
target_link_libraries(ferrule_shared PRIVATE ferrule_api)
target_include_directories(ferrule_shared INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_compile_features(ferrule_shared INTERFACE cxx_std_20)
# The standard library's templates are visible by default, and would be exported too.
target_link_options(ferrule_shared PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(ferrule_shared PROPERTIES
  OUTPUT_NAME ferrule EXPORT_NAME ferrule VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)
set(package ${CMAKE_INSTALL_LIBDIR}/cmake/Ferrule)
write_basic_package_version_file(FerruleConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(TARGETS ferrule_shared EXPORT Ferrule COMPONENT library INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/ferrule TYPE INCLUDE COMPONENT library)
install(EXPORT Ferrule NAMESPACE Ferrule:: FILE FerruleConfig.cmake DESTINATION ${package} COMPONENT library)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/FerruleConfigVersion.cmake DESTINATION ${package} COMPONENT library)
