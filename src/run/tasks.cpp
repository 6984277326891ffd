#include "run/tasks.h"

#include <array>

#include "tasks/offline/task.h"
#include "tasks/trading/task.h"

namespace dqn {

std::span<const TaskKind* const> list_task_kinds() {
  static const std::array kinds{&get_offline_task(), &get_trading_task()};
  return kinds;
}

const TaskKind* find_task_kind(const std::string& env) {
  for (const TaskKind* kind : list_task_kinds()) {
    if (kind->info().name == env) return kind;
  }
  return nullptr;
}

void check_options(const Options& options) {
  validate_options(options);
  const Config config = resolve_config(options);
  for (const TaskKind* kind : list_task_kinds()) kind->check_config(config);
}

}  // namespace dqn
