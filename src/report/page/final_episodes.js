// The comparison with the baseline, and the distribution of the final episodes' returns.

// Each series is {name, values, color}. All share their bins.
function makeDistributionChart(id, axisTitle, series, shapes = []) {
  const element = makeChart(id);
  const traces = series.map(({name, values, color}) => ({
                              type: 'histogram',
                              name,
                              x: values,
                              bingroup: id,
                              nbinsx: 40,
                              marker: {color, line: {color: 'white', width: 0.5}},
                              opacity: series.length > 1 ? 0.65 : 1,
                            }));
  const layout = {
    barmode: 'overlay',
    showlegend: series.length > 1,
    shapes,
    xaxis: makeAxisTitle(axisTitle),
    yaxis: makeAxisTitle('episodes'),
  };
  deferDraw(() => drawPlot(element, traces, layout));
  return element;
}

// `final` is missing for a run on a log, which has estimates and no episodes.
function makeBaselineSection(summary, final) {
  const differences = final?.baseline_returns?.map((value, i) => final.returns[i] - value);
  const zeroLine = {
    type: 'line',
    x0: 0,
    x1: 0,
    yref: 'paper',
    y0: 0,
    y1: 1,
    line: {color: TEXT_COLOR, width: 1}
  };
  const interval = summary.baseline_difference_interval;
  return makeSection(
      'baseline', 'Against the baseline',
      makeHtml('p', {class: 'outcome'}, summary.baseline_verdict), makeStatList([
        ['Baseline', formatNumber(summary.baseline_return)],
        ['The policy’s lead', formatNumber(summary.baseline_difference)],
        interval && ['Its 95% interval', interval.map(bound => formatNumber(bound)).join(' to ')],
        differences &&
            [
              'Episodes won, lost',
              [1, -1].map(sign => differences.filter(d => Math.sign(d) === sign).length).join(', ')
            ],
      ]),
      differences &&
          makeDistributionChart(
              'differences', 'the policy’s return minus the baseline’s, on the same seed',
              [{name: 'difference', values: differences, color: GREEN}], [zeroLine]));
}

function makeMetricsTable(metrics) {
  const makeRow =
      ([name,
        metric]) => [name, ...['last', 'sum', 'mean'].map(key => formatNumber(metric?.[key]))];
  const rows = Object.entries(metrics).map(makeRow);
  return rows.length > 0 && makeTable(['Metric', 'At the end', 'Episode’s sum', 'Per step'], rows);
}

function makeWorstEpisodePanel({episode}, summary, task) {
  const replayedReturn = episode.rewards.reduce((a, b) => a + b, 0);
  const tolerance = 1e-4 * episode.rewards.reduce((sum, reward) => sum + Math.abs(reward), 0);
  const isReproduced = !(episode.terminated || episode.truncated) ||
      Math.abs(replayedReturn - summary.worst_return) <= tolerance;
  return makeTitledPanel(
      'The worst episode',
      !isReproduced &&
          makeHtml(
              'p', {class: 'warning'},
              `Played again from its seed, it returned ${formatNumber(replayedReturn)}, `,
              'so the environment has randomness that does not come from that seed.'),
      makeEpisodePlayer(episode, task, 'Step of the worst episode', 'worst-scene'));
}

function makeFinalEpisodesSection(summary, {final, worst}, task) {
  const series = [{name: 'policy', values: final.returns, color: BLUE}];
  if (final.baseline_returns)
    series.push({name: 'baseline', values: final.baseline_returns, color: ORANGE});
  return makeSection(
      'final-episodes', 'The final episodes', makeStatList([
        ['Worst return', formatNumber(summary.worst_return)],
        ['Best return', formatNumber(getExtent(final.returns)[1])],
        ['Terminated', `${formatNumber(100 * summary.termination_rate, 3)}%`],
      ]),
      makeDistributionChart('final-returns', 'return', series), makeMetricsTable(summary.metrics),
      worst && makeWorstEpisodePanel(worst, summary, task), summary.worst_seed && [
        makeNote('To play the worst one again:'),
        makeHtml('code', {class: 'command'}, `dqn eval RUN --episode-seed ${summary.worst_seed}`),
      ]);
}
