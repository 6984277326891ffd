#include "train/trainer.h"

#include <chrono>

#include "agent/cuda_module.h"
#include "algorithms/registry.h"
#include "env/frame_stack.h"
#include "env/history.h"
#include "train/resources.h"

namespace dqn {

Trainer::Trainer(Config config, const Task& task, int cpu_count, Communicator& ranks,
                 std::shared_ptr<Accelerator> accelerator)
    : config_(std::move(config)),
      batch_(task.env_factory ? add_history(stack_frames(task.env_factory, config_.env.frame_stack),
                                            config_.env.history)(config_.env.count)
                              : nullptr),
      spec_(batch_ ? batch_->spec()
                   : make_stacked_spec(task.log.log->spec, config_.env.frame_stack)),
      counters_(config_.env.count, ranks),
      schedules_(config_.schedule, config_.exploration, counters_),
      thread_pool_(choose_thread_count(config_, spec_, cpu_count)),
      accelerator_(accelerator || !config_.compute.uses_cuda ? std::move(accelerator)
                                                             : make_cuda(config_.seed)),
      backend_(make_backend(config_.compute, thread_pool_, accelerator_.get())),
      agent_(make_agent({backend_, config_, spec_, ranks, task.log})),
      loop_(make_loop(task, ranks)),
      evaluator_(backend_, config_, spec_, *agent_,
                 batch_ ? &online_loop()->evaluation_runner() : nullptr, task.scoring, counters_,
                 ranks) {
  callbacks_.add(evaluation_callback_);
}

std::unique_ptr<TrainingLoop> Trainer::make_loop(const Task& task, Communicator& ranks) {
  const TrainingLoop::Context context{config_,   backend_,   ranks,     *agent_,
                                      counters_, schedules_, callbacks_};
  if (batch_) return std::make_unique<OnlineLoop>(context, task, batch_);
  return std::make_unique<OfflineLoop>(context);
}

void Trainer::run() {
  using Clock = std::chrono::steady_clock;
  constexpr auto kTimerInterval = std::chrono::milliseconds(100);
  // A signal may have interrupted the evaluation of the step that was restored.
  if (!is_finished()) evaluation_callback_.after_step({});
  for (auto deadline = Clock::now() + kTimerInterval; !is_finished() && callbacks_.before_step();) {
    step();
    if (Clock::now() < deadline) continue;
    callbacks_.notify(&Callback::on_timer);
    deadline = Clock::now() + kTimerInterval;
  }
}

void Trainer::EvaluationCallback::after_step(StepRange /*steps*/) {
  PeriodicEvaluator& evaluator = trainer_.evaluator_;
  if (!evaluator.is_due()) return;
  trainer_.check_weights();
  evaluator.evaluate(trainer_.callbacks_, /*is_last=*/false, trainer_.schedules_.get_progress());
  OnlineLoop* const loop = trainer_.online_loop();
  if (loop == nullptr || !evaluator.is_up_to_date()) return;
  if (loop->evaluation_runner().shares_training_env()) loop->restart_episodes();
}

bool Trainer::evaluate_last_weights() {
  if (evaluator_.is_up_to_date()) return true;
  check_weights();
  evaluator_.evaluate(callbacks_, /*is_last=*/true, schedules_.get_progress());
  return evaluator_.is_up_to_date();
}

QFunction& Trainer::get_best_policy() {
  if (const Candidate* best = evaluator_.get_best()) return *best->policy;
  check_weights();
  return agent_->evaluation_policy();
}

int64_t Trainer::get_best_member_index() const {
  const Candidate* const best = evaluator_.get_best();
  return best != nullptr ? best->member_index : agent_->list_members().front();
}

void Trainer::visit(StateVisitor& state) {
  agent_->visit(state);
  loop_->visit(state);
  counters_.visit(state);
  state.visit_component("schedule", schedules_);
  callbacks_.notify(&Callback::visit, state);
}

}  // namespace dqn
