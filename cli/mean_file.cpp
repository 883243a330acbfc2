#include "mean_file.hpp"

#include "base/fail.hpp"
#include "base/file.hpp"
#include "ferrule/vision.hpp"
#include "npy.hpp"

namespace ferrule::cli {

std::string read_mean_file(const std::string& path) {
  Tensor mean = read_npy(path);
  if (mean.shape().rank() == 1) mean = mean.reshaped({mean.count(), 1, 1});
  return at_place([&] { return join("in ", path); }, [&] { return vision::mean_image(mean); });
}

}  // namespace ferrule::cli
