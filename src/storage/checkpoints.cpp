#include "storage/checkpoints.h"

#include <fmt/format.h>

#include <cmath>

namespace dqn {

namespace fs = std::filesystem;

CheckpointStore::CheckpointStore(const fs::path& directory, std::string metadata)
    : latest_path_(directory / "checkpoint.safetensors"),
      previous_path_(directory / "checkpoint-previous.safetensors"),
      metadata_(std::move(metadata)) {}

std::optional<std::string> CheckpointStore::read_metadata(const fs::path& directory) {
  const CheckpointStore store(directory, {});
  for (const fs::path& path : {store.latest_path_, store.previous_path_}) {
    try {
      return StateFile(path).metadata();
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): `load` reports the cause
    }
  }
  return std::nullopt;
}

void CheckpointStore::save(const StateVisitFunction& visit, Communicator& communicator) {
  replace_file(latest_path_, [&](OutputFile& file) {
    write_state(file, visit, metadata_);
    file.sync();
    communicator.barrier();
    // A rejected file must not replace the valid previous one. A newer version may still read it.
    if (fs::exists(latest_path_))
      fs::rename(latest_path_,
                 is_latest_rejected_ ? fs::path(latest_path_) += ".refused" : previous_path_);
  });
  is_latest_rejected_ = false;
}

bool CheckpointStore::load(const std::function<void(StateFile&)>& restore,
                           const WarningCallback& warn) {
  std::string errors;
  for (const fs::path& path : {latest_path_, previous_path_}) {
    if (!fs::exists(path)) continue;
    try {
      StateFile file(path);
      restore(file);
    } catch (const SpaceMismatchError&) {
      throw;
    } catch (const std::exception& error) {
      errors += fmt::format("refused {}: {}; ", path.string(), error.what());
      is_latest_rejected_ = true;
      continue;
    }
    if (path == previous_path_) warn(fmt::format("{}falling back to {}", errors, path.string()));
    return true;
  }
  if (errors.empty()) return false;
  throw InputError(errors + "deleting these files would restart the run from its config");
}

// A rank that stopped while the others saved is one checkpoint behind; they load their previous.
bool CheckpointStore::load_on_all_ranks(Communicator& communicator,
                                        const std::function<int64_t(StateFile&)>& restore,
                                        const WarningCallback& warn) {
  double loaded_step = -1;
  double max_step = INFINITY;
  const auto restore_up_to_max = [&](StateFile& file) {
    loaded_step = static_cast<double>(restore(file));
    if (loaded_step <= max_step) return;
    throw std::runtime_error(
        fmt::format("its step {} is above another rank's {}", loaded_step, max_step));
  };
  load(restore_up_to_max, warn);
  max_step = -communicator.all_reduce_max(-loaded_step);
  if (max_step >= 0 && loaded_step > max_step) load(restore_up_to_max, warn);
  if (communicator.all_reduce_max(loaded_step) != -communicator.all_reduce_max(-loaded_step)) {
    throw InputError(
        "the ranks have no checkpoint of one step in common; a directory rank-N may be missing");
  }
  return loaded_step >= 0;
}

}  // namespace dqn
