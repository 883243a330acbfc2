#include "mean_file.hpp"

#include "base/fail.hpp"
#include "ferrule/caffe.hpp"
#include "ferrule/vision.hpp"
#include "files.hpp"
#include "npy.hpp"

namespace ferrule::cli {

std::string read_mean_file(const std::string& path) {
  Tensor mean = is_npy(first_bytes(path)) ? read_npy(path) : read_caffe_mean(path);
  if (mean.shape().rank() == 1) mean = mean.reshaped({mean.count(), 1, 1});
  return at_place([&] { return join("in ", path); }, [&] { return vision::mean_image(mean); });
}

}  // namespace ferrule::cli
