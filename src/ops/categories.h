#pragma once

#include <memory>
#include <vector>

#include "ops/backend.h"

namespace dqn {

class CategoricalEncoding;

// Input of a dense layer. One-hot inputs are not materialized: the layer looks up weight columns.
struct LayerInput {
  Tensor numeric_values;  // [batch, inputs that are not one-hot]
  Tensor active_indices;  // [batch, discrete columns]: index of each 1, or -1 for none
  std::shared_ptr<const CategoricalEncoding> encoding;  // null without one-hot inputs

  // Materializes [batch, input_size], for inspection.
  [[nodiscard]] Tensor to_dense() const;
};

// Maps numeric and discrete observation columns to a layer's numeric and one-hot inputs.
class CategoricalEncoding : public std::enable_shared_from_this<CategoricalEncoding> {
 public:
  struct Column {
    int64_t category_count = 0;  // 0 for a numeric column, which is one input
    int64_t first_value = 0;     // value of the first category
  };
  // The layer's inputs are those of `columns`, in order, then `extra_numeric_count` numeric ones.
  CategoricalEncoding(const Backend& backend, std::vector<Column> columns,
                      int64_t extra_numeric_count = 0);

  // Encodes values[batch, columns]; the caller appends the extra inputs. Given a `mean` and `scale`
  // per input, numeric values are standardized to +-`bound`. An invalid category gets index -1.
  [[nodiscard]] LayerInput encode(const Tensor& values, const Tensor& mean, const Tensor& scale,
                                  double bound) const;

  // Stock expression of weight[outputs, input_size] * input + bias.
  [[nodiscard]] Tensor linear(const LayerInput& input, const Tensor& weight,
                              const Tensor& bias) const;

  [[nodiscard]] int64_t input_size() const { return input_size_; }
  // The input index of each numeric value. If no column is numeric, a constant 0 is inserted, so
  // that no tensor is empty.
  [[nodiscard]] const std::vector<int64_t>& numeric_indices() const { return numeric_indices_; }

 private:
  friend struct LayerInput;

  Backend backend_;
  std::vector<Column> columns_;
  int64_t input_size_ = 0;
  std::vector<int64_t> numeric_indices_;
  // Used by the stock expressions.
  Tensor numeric_columns_;
  Tensor device_numeric_indices_;
  Tensor discrete_columns_;
  Tensor first_values_;  // this and the next two have one entry per discrete column
  Tensor category_counts_;
  Tensor one_hot_offsets_;
};

}  // namespace dqn
