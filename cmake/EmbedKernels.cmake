# Writes OUTPUT, a C++ file that holds the text of every .cuh under FOLDER.
file(GLOB_RECURSE names RELATIVE ${FOLDER} ${FOLDER}/*.cuh)
set(entries "")
foreach(name ${names})
  file(READ ${FOLDER}/${name} text)
  string(APPEND entries "{\"${name}\", R\"kernel(${text})kernel\"},\n")
endforeach()
file(WRITE ${OUTPUT} "#include \"backends/cuda/runtime/compiler.hpp\"
std::span<const ferrule::cuda::EmbeddedFile> ferrule::cuda::embedded_files() {
static constexpr EmbeddedFile files[] = {\n${entries}};
return files;
}
")
