#include "ferrule/caffe.hpp"

#include "base/fail.hpp"
#include "base/file.hpp"
#include "import/caffe/caffe.hpp"

namespace ferrule {

Tensor read_caffe_mean(const std::string& path) {
  const InputFile file(path);
  return at_place([&] { return join("in ", path); }, [&] { return caffe::read_mean(read_model_file(file)); });
}

}  // namespace ferrule
