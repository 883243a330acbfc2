# Writes OUTPUT, a C++ file that holds the text of every .cuh under FOLDER, and of the vision library's fragments.
file(GLOB_RECURSE names RELATIVE ${FOLDER} ${FOLDER}/*.cuh)
file(GLOB fragments RELATIVE ${SOURCES} ${SOURCES}/vision/fragments/*)
set(entries "")
foreach(name ${names} ${fragments})
  if(EXISTS ${FOLDER}/${name})
    file(READ ${FOLDER}/${name} text)
  else()
    file(READ ${SOURCES}/${name} text)
  endif()
  string(APPEND entries "{\"${name}\", R\"kernel(${text})kernel\"},\n")
endforeach()
file(WRITE ${OUTPUT} "#include \"backends/cuda/runtime/compiler.hpp\"
std::span<const ferrule::cuda::EmbeddedFile> ferrule::cuda::embedded_files() {
static constexpr EmbeddedFile files[] = {\n${entries}};
return files;
}
")
