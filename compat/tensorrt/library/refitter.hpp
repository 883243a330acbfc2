#pragma once

#include "core/refitter.hpp"
#include "library/objects.hpp"

namespace ferrule::tensorrt {

struct RefitterObject final : nv::IRefitter {
  explicit RefitterObject(std::shared_ptr<Plan> plan) : refitter(std::make_shared<Refitter>(std::move(plan))) {}

  /// A parser's refitter shares it.
  std::shared_ptr<Refitter> refitter;
};

}  // namespace ferrule::tensorrt
