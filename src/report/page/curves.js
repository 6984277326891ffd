function makeCurvesSection(run) {
  if (run.episodes === 0)
    return makeSection('curves', 'Training', makeNote('No episode has ended yet.'));
  const makeLine = (curve, name, color, overrides = {}) =>
      ({curve, name, line: {color, width: 1.8}, ...overrides});
  const panels = [
    {
      id: 'return',
      title: 'Return',
      lines: [
        makeLine(run.returns, 'episode', '', {line: {color: '#b5c8ea', width: 1}}),
        makeLine(run.rolling, `mean of ${formatInteger(run.window)}`, BLUE),
      ],
    },
    {
      id: 'evaluation',
      title: 'Greedy evaluation',
      lines: [makeLine(run.evaluation, 'greedy return', GREEN, {
        mode: run.evaluation.value.length > 100 ? 'lines' : 'lines+markers',
      })],
    },
    {
      id: 'loss',
      title: 'Loss',
      lines: [makeLine(run.loss, 'loss', '', {line: {color: ORANGE, width: 1.2}})],
      yaxis: {type: 'log', exponentformat: 'power', dtick: 1},
    },
    {
      id: 'epsilon',
      title: 'Chance of a random action, ε',
      lines: [makeLine(run.epsilon, 'ε', COLORS[4])]
    },
  ].filter(panel => panel.lines[0].curve.value.length > 0);
  for (const panel of panels) panel.chart = makeChart(panel.id);

  const drawCharts = unit => {
    for (const {chart, lines, yaxis} of panels) {
      const traces = lines.map(({curve, ...style}) => ({
                                 x: curve[unit],
                                 y: curve.value,
                                 mode: curve.value.length > 1 ? 'lines' : 'markers',
                                 hovertemplate: '%{y:.6~g}',
                                 ...style,
                               }));
      const xaxis = {...makeAxisTitle(unit), hoverformat: ',d', rangemode: 'tozero'};
      drawPlot(chart, traces, {xaxis, yaxis, hovermode: 'x unified', showlegend: lines.length > 1});
    }
  };
  const units = ['episode', 'step'];
  const initialIndex = 'episodes' in run.options ? 0 : 1;
  deferDraw(() => drawCharts(units[initialIndex]));
  return makeSection(
      'curves', 'Training',
      makeControls(
          makeSelect('Over', ['episodes', 'steps'], i => drawCharts(units[i]), initialIndex)),
      makeColumns(panels.map(panel => makeTitledPanel(panel.title, panel.chart))),
      run.returns.value.length < run.episodes &&
          makeNote(
              'Each curve keeps the lowest and the highest point of every thousandth of the run.'));
}
