// The offline section: where the policy's actions differ from the log's, and the log's coverage.

function formatShare(count, total) {
  return `${formatNumber(100 * count / total, 3)}%`;
}

function makeDeparturesSection({departures, evaluation, summary}) {
  const {rows, differing, swaps, columns, coverage} = departures;
  const formatBand = ({from, to}) => typeof from === 'string' ? escapeMarkup(from) :
      from === to ? formatNumber(from) :
                    `${formatNumber(from)} to ${formatNumber(to)}`;
  const charts = columns.map(({name, bands}, i) => {
    const element = makeChart(`departures-${i}`);
    const trace = {
      type: 'scatter',
      mode: 'markers',
      x: bands.map(formatBand),
      y: bands.map(band => band.share),
      marker: {color: BLUE, size: 9},
      hovertemplate: '%{x}: %{y:.1%}<extra></extra>',
    };
    deferDraw(
        () => drawPlot(
            element, [trace],
            {xaxis: {type: 'category'}, yaxis: {tickformat: '.0%', range: [-0.05, 1.05]}}));
    return makeTitledPanel(`Rows that differ, by ${name}`, element);
  });
  const coverageLabels = ['almost never', 'rarely', 'sometimes', 'often'];
  return makeHtml(
      'div', {},
      makeSection(
          'departures', 'Where the policy departs from the log',
          makeHtml(
              'p', {},
              `It takes another action in ${formatShare(differing, rows)} of ${
                  formatInteger(rows)} held-out rows.`),
          swaps.length > 0 &&
              makeTable(
                  ['The log took', 'The policy takes', 'Rows'],
                  swaps.map(swap => [swap.logged, swap.chosen, formatShare(swap.rows, rows)])),
          differing > 0 && makeHtml('div', {class: 'columns'}, charts)),
      makeSection(
          'coverage', 'How well the log covers it',
          makeTable(
              ['In similar states, the log took the policy’s action', 'Rows'],
              coverageLabels.map((name, i) => [name, formatShare(coverage[i], rows)]).reverse()),
          makeNote(
              `Followed from the first rows, the policy would spend ${
                  formatShare(
                      summary.uncovered_share, 1)} of its steps outside the log’s coverage. `,
              `It is the one after ${
                  formatInteger(summary.policy_step)} updates, which did best of ${
                  evaluation.value.length} on the validation episodes.`)));
}

function listOfflineStats(summary) {
  const formatInterval = (label, bounds, digits) =>
      bounds && [label, bounds.map(bound => formatNumber(bound, digits)).join(' to ')];
  return [
    ['Estimated return, discounted', formatNumber(summary.estimated_return, 5)],
    formatInterval('Its 95% interval', summary.estimated_interval, 5),
    ['Logged return, discounted', formatNumber(summary.logged_return, 5)],
    formatInterval('The gain’s 95% interval', summary.gain_interval, 3),
  ];
}

TASK_PAGES.data = {
  getSubject: ({data}) => `the logged decisions in ${data}`,
  getOutcome: summary => summary.verdict,
  getStats: summary => summary.verdict && listOfflineStats(summary),
  makeSection: run => run.summary.verdict && run.departures.rows > 0 && makeDeparturesSection(run),
};
