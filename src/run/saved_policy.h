#pragma once

#include "config/option_table.h"
#include "core/warning_callback.h"
#include "export/torchscript.h"
#include "run/metadata.h"

namespace dqn {

// A policy file with its metadata parsed. Throws InputError if it is not one.
class SavedPolicy : public PolicyFile {
 public:
  explicit SavedPolicy(const std::filesystem::path& file)
      : SavedPolicy(file, read_policy_file(file)) {}
  SavedPolicy(const std::filesystem::path& file, std::string archive);

  [[nodiscard]] const Metadata& metadata() const { return metadata_; }

  // Runs and checks the user's torso. That must precede `load`.
  void load_user_torso();
  // Applies the option risk, if `settings` give it.
  void override_risk(std::span<const Setting> settings);

  [[nodiscard]] std::unique_ptr<QFunction> load(const Backend& backend) const;
  // `policy` was made from `options`; see copy_weights.
  void copy_to(QFunction& policy, const Options& options) const;

 private:
  Metadata metadata_;
};

// `path` is a run directory or a policy file. Throws InputError if it has no policy.
SavedPolicy open_policy(const std::filesystem::path& path);

// As open_policy, and enables a user torso if check_torso_trust passes.
SavedPolicy open_trusted_policy(const std::filesystem::path& path, bool trust);

// The policy's options with `settings` applied for evaluation. For `trust`, see check_code_trust.
Options resolve_evaluation_options(const std::filesystem::path& path, const SavedPolicy& policy,
                                   std::span<const Setting> settings, bool trust,
                                   const WarningCallback& warn = {});

// Throws InputError unless the policy's spaces match `spec`.
void check_spec_compatibility(const SavedPolicy& policy, const Options& options, const Spec& spec);

// The policy's options, plus the withheld data_columns if `path` has a config.toml.
Options get_training_options(const std::filesystem::path& path, const SavedPolicy& policy);

// Checks the policy against `spec` and loads it. An offline policy may cover only some actions.
std::unique_ptr<QFunction> load_policy_for_env(const SavedPolicy& policy, const Backend& backend,
                                               const Options& options, const Spec& spec);

}  // namespace dqn
