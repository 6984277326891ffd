#include "net/heads/head.h"

#include "net/heads/categorical.h"
#include "net/heads/gaussian.h"
#include "net/heads/implicit.h"
#include "net/heads/quantile.h"
#include "net/heads/scalar.h"

namespace dqn {
namespace {

template <class HeadType>
std::shared_ptr<Head> construct_head(const Backend& backend, const HeadConfig& config) {
  return std::make_shared<HeadType>(backend, config);
}

}  // namespace

std::shared_ptr<Head> make_head(const Backend& backend, const HeadConfig& config) {
  constexpr std::array kFactories{construct_head<ScalarHead>, construct_head<CategoricalHead>,
                                  construct_head<QuantileHead>, construct_head<ImplicitHead>,
                                  construct_head<GaussianHead>};  // indexed by HeadKind
  return kFactories.at(static_cast<size_t>(config.kind))(backend, config);
}

Head::AffineTransform Head::compute_rescaling(const ValueNormalization& from,
                                              const ValueNormalization& to) const {
  return {torch::eye(atom_count()) * static_cast<float>(from.scale / to.scale),
          torch::full({atom_count()}, static_cast<float>(to.normalize(from.offset)))};
}

}  // namespace dqn
