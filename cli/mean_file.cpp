#include "mean_file.hpp"

#include "base/fail.hpp"
#include "ferrule/caffe.hpp"
#include "ferrule/caffe.hpp"
#include "ferrule/vision.hpp"
#include "files.hpp"
#include "npy.hpp"

namespace ferrule::cli {

std::string read_mean_file(const std::string& path) {
  const InputFile file(path);
  const bool is_array = is_npy(file.read(0, std::min<std::uint64_t>(file.size(), 16)));
  Tensor mean = is_array ? read_npy(path) : read_caffe_mean(path);
  if (mean.shape().rank() == 1) mean = mean.reshaped({mean.count(), 1, 1});
  return at_place([&] { return join("in ", path); }, [&] { return vision::mean_image(mean); });
}

}  // namespace ferrule::cli
