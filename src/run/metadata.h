#pragma once

#include "config/options.h"
#include "net/q_function.h"
#include "storage/safetensors.h"

namespace dqn {

// The training options and environment spec of a saved policy.
struct Metadata {
  Options options;
  Spec spec;                          // the network's, with any frame stack or history
  std::vector<std::string> withheld;  // names of the options that were redacted

  // Returns a copy without private option values, for storing in a policy file.
  [[nodiscard]] Metadata redact() const;
};

std::string to_json(const Metadata& metadata);

// Throws if `text` is not the output of `to_json`, or has a newer format version.
Metadata metadata_from_json(const std::string& text);

// The policy's file, with the redacted `metadata`; see export/torchscript.h.
std::string to_torchscript(const QFunction& policy, const Metadata& metadata,
                           const std::string& selection = {});

// Restores a checkpoint of the run that `metadata` describes. Throws SpaceMismatchError if the
// environment's spaces have changed, and std::runtime_error for another run's or a damaged file.
void restore_checkpoint(const Metadata& metadata, StateFile& file, const StateVisitFunction& visit);

}  // namespace dqn
