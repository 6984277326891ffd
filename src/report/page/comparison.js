function makeBandChart(id, title, groups) {
  const element = makeChart(id, true);
  const traces = groups.filter(group => group[id]).flatMap(({label, color, [id]: band}) => {
    const boundTrace =
        {x: band.step, mode: 'lines', line: {width: 0}, hoverinfo: 'skip', showlegend: false};
    return [
      {...boundTrace, legendgroup: label, y: band.low},
      {...boundTrace, legendgroup: label, y: band.high, fill: 'tonexty', fillcolor: `${color}30`},
      {
        x: band.step,
        y: band.value,
        customdata: band.low.map((low, i) => [low, band.high[i]]),
        hovertemplate: '%{y:.4~g} (%{customdata[0]:.4~g} to %{customdata[1]:.4~g})',
        mode: band.step.length > 1 ? 'lines' : 'markers',
        name: escapeMarkup(label),
        legendgroup: label,
        line: {color, width: 2},
      },
    ];
  });
  if (traces.length === 0) return null;
  const xaxis = {...makeAxisTitle('step'), hoverformat: ',d'};
  deferDraw(
      () => drawPlot(
          element, traces, {xaxis, hovermode: 'x unified', showlegend: groups.length > 1}));
  return makeTitledPanel(title, element);
}

function formatVerdict(groups) {
  const [best, second] =
      groups.filter(group => group.score).sort((a, b) => b.score.value - a.score.value);
  if (!best || groups.some(group => !group.score)) return 'Not every run has a final score yet.';
  if (second?.score.value === best.score.value) {
    return `${best.label} and ${second.label} tie, at a greedy return of ${
        formatNumber(best.score.value)}.`;
  }
  const prefix =
      `${best.label} has ${second ? 'the highest' : 'a'} greedy return${second ? ',' : ' of'} ` +
      formatNumber(best.score.value);
  if (!second)
    return `${prefix} (95% interval ${formatNumber(best.score.low)} to ${
        formatNumber(best.score.high)}).`;
  if (Math.min(best.runs.length, second.runs.length) < 3) {
    return `${prefix}, but with so few seeds the difference may be luck.`;
  }
  return best.score.low > second.score.high ?
      `${prefix}, and its interval is clear of that of ${second.label}.` :
      `${prefix}, but its interval overlaps that of ${second.label}.`;
}

function makeComparisonPage({groups, differing}) {
  const groupNames = groups.map(
      ({runs}) =>
          runs[0].name + (runs.some(run => run.name !== runs[0].name) ? ' and others' : ''));
  groups.forEach((group, i) => {
    const isDuplicate = groupNames.filter(name => name === groupNames[i]).length > 1;
    group.label = isDuplicate ? `${groupNames[i]} (${i + 1})` : groupNames[i];
    group.color = COLORS[i % COLORS.length];
  });
  const runs = groups.flatMap(group => group.runs);
  const title = `${runs.length} runs${groups.length > 1 ? ` in ${groups.length} groups` : ''}`;
  document.title = `${title} · dqn`;
  const makeLabel = group => makeHtml('span', {}, makeSwatch(group.color), group.label);
  const makeScoreRow = group =>
      [makeLabel(group), group.runs.length, formatNumber(group.score?.value),
       group.score && group.runs.length > 1 ?
           `${formatNumber(group.score.low)} to ${formatNumber(group.score.high)}` :
           '–',
       makeHtml('code', {}, group.command)];
  const makeRunRow = ({name, seed, summary}) =>
      [name, seed, summary.status ?? '–', formatNumber(summary.eval_return),
       formatInteger(summary.steps), summary.status ? formatDuration(summary.train_seconds) : '–'];
  return [
    makeHtml(
        'section', {id: 'head'}, makeHtml('h1', {}, title),
        makeHtml('p', {class: 'outcome'}, formatVerdict(groups)),
        makeTable(
            ['Group', 'Runs', 'Greedy return', '95% interval', 'To repeat it'],
            groups.map(makeScoreRow))),
    makeSection(
        'curves', 'Training',
        makeColumns(
            makeBandChart('training', 'Return in training', groups),
            makeBandChart('evaluation', 'Greedy evaluation', groups)),
        makeNote(
            'Interquartile means over each group’s runs, with 95% bootstrap bands. A run that has ',
            'ended keeps its last value.')),
    differing.length > 0 &&
        makeSection(
            'differences', 'Options that differ',
            makeTable(
                ['Option', ...groups.map(makeLabel)],
                differing.map(name => [name, ...groups.map(group => group.options[name] ?? '–')]))),
    makeSection(
        'runs', 'Runs',
        makeTable(
            ['Run', 'Seed', 'Status', 'Greedy return', 'Steps', 'Time'], runs.map(makeRunRow))),
  ];
}
