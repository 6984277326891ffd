#pragma once

#include <optional>

#include "core/communicator.h"
#include "core/error.h"
#include "core/warning_callback.h"
#include "storage/safetensors.h"

namespace dqn {

// The environment has changed, so the checkpoint is valid and must not be marked as refused.
class SpaceMismatchError : public InputError {
 public:
  using InputError::InputError;
};

// Manages the latest and the previous checkpoint of a run directory.
class CheckpointStore {
 public:
  CheckpointStore(const std::filesystem::path& directory, std::string metadata);

  // The metadata of the newest readable checkpoint of a run directory, if there is one.
  static std::optional<std::string> read_metadata(const std::filesystem::path& directory);

  // Never loses the last valid checkpoint. Ranks rename their files only after all have written.
  void save(const StateVisitFunction& visit,
            Communicator& communicator = Communicator::single_process());

  // Calls `restore` on the latest checkpoint, or on the previous one if that is invalid, of another
  // run, or `restore` throws. Returns false if neither exists; throws InputError if none loads.
  bool load(const std::function<void(StateFile&)>& restore, const WarningCallback& warn);
  // Like `load`, but all ranks load the same step. `restore` returns the checkpoint's step.
  bool load_on_all_ranks(Communicator& communicator,
                         const std::function<int64_t(StateFile&)>& restore,
                         const WarningCallback& warn);

 private:
  std::filesystem::path latest_path_;
  std::filesystem::path previous_path_;
  std::string metadata_;
  bool is_latest_rejected_ = false;
};

}  // namespace dqn
