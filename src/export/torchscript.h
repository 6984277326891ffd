#pragma once

#include <filesystem>

#include "core/error.h"
#include "net/q_function.h"

namespace dqn {

// Returns a TorchScript archive with forward(obs), act(obs, mask) and the extra file
// "metadata.json". `mask` is optional unless the spec is masked. A policy with recurrence or a
// history also takes and returns its state, and has set_action(state, action). Throws unless the
// script reproduces the values of `policy`. `selection_info` is free text on why the run selected
// this policy.
std::string to_torchscript(const QFunction& policy, const NetworkConfig& network, const Spec& spec,
                           const std::string& metadata, const std::string& selection_info);

InputError make_read_error(const std::filesystem::path& file, std::string_view reason);
std::string read_policy_file(const std::filesystem::path& file);

// The contents of such a file. Throws InputError if `archive` is not one.
class PolicyFile {
 public:
  // `file` only serves for error messages.
  PolicyFile(std::filesystem::path file, std::string archive);

  [[nodiscard]] const std::filesystem::path& file() const { return file_; }
  [[nodiscard]] const std::string& archive() const { return archive_; }
  [[nodiscard]] const std::string& metadata_json() const { return metadata_json_; }
  [[nodiscard]] const std::string& selection_info() const { return selection_info_; }

  // The archive of the user's torso, or empty. It contains code, which has not been executed.
  [[nodiscard]] const std::string& torso() const { return torso_archive_; }

  // Throws InputError unless `policy` has the same kind of head, and tensors of the same shapes.
  // `reward_scale` is the value scale of a file that stores none.
  void copy_weights(const HeadConfig& stored_head, double reward_scale, QFunction& policy,
                    const HeadConfig& head) const;

 private:
  std::filesystem::path file_;
  std::string archive_;
  std::string metadata_json_;
  std::string selection_info_;
  std::string torso_archive_;
  ValueNormalization value_normalization_;
  std::vector<NamedTensor> tensors_;
};

}  // namespace dqn
