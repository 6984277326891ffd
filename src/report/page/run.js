function formatOutcome({summary, options, evaluation}) {
  const costText =
      `${formatInteger(summary.steps)} steps in ${formatDuration(summary.train_seconds)}`;
  const bestText = evaluation.value.length > 0 ?
      ` Its best greedy evaluation so far is ${formatNumber(getExtent(evaluation.value)[1])}.` :
      '';
  if (summary.status === 'failed') return `The run failed after ${costText}.${bestText}`;
  if (summary.status === 'stopped')
    return `The run was stopped after ${costText}, and can be resumed.${bestText}`;
  if (!summary.status || summary.status === 'running')
    return `The run has not finished.${bestText}`;
  if (summary.updates === 0) return `The run ended after ${costText}, before learning began.`;
  const verdict = TASK_PAGES[options.env]?.getOutcome(summary);
  if (verdict) return verdict;
  const targetText = summary.status === 'reached_target' ? ', having reached its target' : '';
  if (summary.eval_return === null) return `The run finished after ${costText}${targetText}.`;
  const shortestPath = 2 * (options.grid_size - 1);
  const steps = summary.greedy_steps;
  let pathText = `, in ${steps} steps where ${shortestPath} would do`;
  if (steps === shortestPath) pathText = `, by a shortest path of ${shortestPath} steps`;
  if (steps === null) pathText = ', and never reaches the goal';
  if (steps === undefined) pathText = '';
  const score = formatNumber(summary.eval_return);
  const returnText = summary.eval_episodes === 1 ? `earned ${score} in a single episode` :
                                                   `earns ${score} an episode`;
  return `After ${costText}${targetText}, the greedy policy ${returnText}${pathText}.`;
}

function getReturnStats(run) {
  const {summary} = run;
  const episodeText = summary.eval_episodes === 1 ?
      'a single episode' :
      `${formatInteger(summary.eval_episodes)} episodes`;
  const intervalText = summary.eval_interval?.map(bound => formatNumber(bound, 5)).join(' to ');
  const windowText = formatInteger(Math.min(run.window, run.episodes));
  return [
    summary.eval_episodes > 0 &&
        [`Greedy return, ${episodeText}`, formatNumber(summary.eval_return)],
    intervalText && ['Its 95% interval', intervalText],
    Number.isFinite(summary.random_return) && ['Random play', formatNumber(summary.random_return)],
    Number.isFinite(summary.success_rate) &&
        ['Success rate', `${formatNumber(100 * summary.success_rate, 3)}%`],
    [`Return, last ${windowText}`, formatNumber(run.rolling.value.at(-1))],
  ];
}

const makeAdvice = check => makeHtml('span', {}, 'Try ', makeHtml('code', {}, check.advice), '.');

function makeHeadSection(run) {
  const {summary} = run;
  const taskPage = TASK_PAGES[run.options.env];
  const warnings = run.health.filter(check => check.verdict === 'warning');
  return makeHtml(
      'section', {id: 'head'}, makeHtml('h1', {}, run.name),
      makeNote(`dqn on ${taskPage?.getSubject(run.options) ?? run.options.env}`),
      makeHtml('p', {class: 'outcome'}, formatOutcome(run)),
      warnings.map(
          check => makeHtml(
              'p', {class: 'warning'}, check.finding, ' ', check.advice && makeAdvice(check))),
      makeStatList([
        ...taskPage?.getStats(summary) || getReturnStats(run),
        'largest_value_error' in summary &&
            ['Largest value error', formatNumber(summary.largest_value_error, 2)],
        run.episodes > 0 && ['Episodes', formatInteger(run.episodes)],
        ['Steps', formatInteger(Math.max(summary.steps ?? 0, run.returns.step.at(-1) ?? 0))],
        summary.updates > 0 && ['Updates', formatInteger(summary.updates)],
      ]),
      run.command ? [makeNote('To repeat it:'), makeHtml('code', {class: 'command'}, run.command)] :
                    makeNote('Its environment is part of the program that trained it.'));
}

function makeHealthSection(checks) {
  const icons = {fine: '✓', warning: '!', unknown: '–'};
  const makeRow = check => makeHtml(
      'div', {id: `check-${check.name}`, class: `check ${check.verdict}`},
      makeHtml('span', {role: 'img', 'aria-label': check.verdict}, icons[check.verdict]),
      makeHtml(
          'div', {}, makeHtml('h3', {}, check.title), makeHtml('p', {}, check.finding),
          check.advice && makeHtml('p', {}, makeAdvice(check))));
  return makeSection('health', 'Health checks', checks.map(makeRow));
}

function makeRunPage(run, snapshots) {
  document.title = `${run.name} · dqn`;
  const {portrait: policyFrame, frames} = snapshots;
  const task = snapshots.spec && describeTask(run.options, snapshots.spec);
  const missingText = !frames ?
      'This run has no snapshots. `dqn resume` with `--report true` adds them, to a finished run too.' :
      !policyFrame && 'Pictures of the policy come with the first checkpoint.';
  return [
    makeHeadSection(run),
    run.summary.baseline_verdict && makeBaselineSection(run.summary, policyFrame?.final),
    'worst_return' in run.summary && policyFrame?.final &&
        makeFinalEpisodesSection(run.summary, policyFrame, task),
    TASK_PAGES[run.options.env]?.makeSection(run),
    run.explanation.importance && makeExplanationSection(run.explanation),
    run.options.env !== 'data' && makeCurvesSection(run),
    snapshots.lattice && makeGridSection(snapshots, task),
    policyFrame?.slices && makeSliceSection(policyFrame.slices, task),
    policyFrame?.played && makePlaybackSection(policyFrame, task),
    frames?.[0].ring && makeRingSection(snapshots),
    missingText && makeHtml('section', {}, makeNote(missingText)),
    makeHealthSection(run.health),
    makeHtml(
        'section', {},
        makeHtml(
            'details', {}, makeHtml('summary', {}, 'Options'),
            makeTable(['Option', 'Value'], Object.entries(run.options)))),
  ];
}
