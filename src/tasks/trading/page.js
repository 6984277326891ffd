// The trading section: each period's metrics, equity curves, and trades on the price chart.

function formatPercent(fraction, isSigned = true) {
  return `${isSigned && fraction > 0 ? '+' : ''}${formatNumber(100 * fraction, 3)}%`;
}

function makeTradingSection(run) {
  const periods = run.summary.trading;
  const names = Object.keys(periods);
  const traders = [
    {key: 'agent', name: 'Agent', color: BLUE},
    {key: 'buy_and_hold', name: 'Buy and hold', color: GREY},
    {key: 'random', name: 'Random trader', color: ORANGE},
  ];
  const [equityChart, priceChart] = [makeChart('equity', true), makeChart('prices', true)];
  const details = makeHtml('div');

  const renderPeriod = index => {
    const [period, chartData] = [periods[names[index]], run.backtest[names[index]]];
    const makeRow = ({key, name, color}) => {
      const {return: totalReturn, sharpe, drawdown, trades, fees} = period[key];
      return [
        makeHtml('span', {}, makeSwatch(color), name), formatPercent(totalReturn),
        formatNumber(sharpe, 3), formatPercent(drawdown, false), formatInteger(trades),
        formatPercent(fees, false)
      ];
    };
    const periodNotes = {
      train: 'The agent learned from these bars, so this says nothing about other ones.',
      validation: 'The policy was chosen for doing best on these bars, which flatters it.',
      test: 'These bars had no part in training or in choosing the policy.',
    };
    details.replaceChildren(
        makeHtml(
            'p', {},
            `${period.from} to ${period.to}, ${formatInteger(period.bars)} bars. ${
                periodNotes[names[index]]}`),
        makeTable(['', 'Return', 'Sharpe', 'Drawdown', 'Trades', 'Fees'], traders.map(makeRow)),
        makeNote(
            `Sharpe ratios take ${
                formatNumber(period.periods_per_year)} periods a year. The random trader is the `,
            'median of many that make the same trades at random times. ',
            chartData.trades.length < period.agent.trades &&
                `The first ${formatInteger(chartData.trades.length)} trades are marked.`));

    const makeLine = (curve, name, color) => ({
      x: curve.time,
      y: curve.value,
      name,
      mode: 'lines',
      line: {color, width: 1.6},
      hovertemplate: '%{y:.6~g}'
    });
    const makeMarkers = (order, symbol, color) => {
      const trades = chartData.trades.filter(trade => trade.order === order);
      return {
        x: trades.map(trade => trade.time),
        y: trades.map(trade => trade.price),
        name: order,
        mode: 'markers',
        marker: {symbol, color, size: 8},
        hovertemplate: '%{x}<br>%{y:.6~g}'
      };
    };
    const makeLayout = curves => {
      const [low, high] = getExtent(curves.flatMap(curve => curve.value));
      const yaxis = {type: high > 8 * low ? 'log' : 'linear'};
      return {showlegend: true, xaxis: {type: 'date'}, yaxis};
    };
    drawPlot(
        equityChart, traders.map(({key, name, color}) => makeLine(chartData[key], name, color)),
        {...makeLayout(traders.map(({key}) => chartData[key])), hovermode: 'x unified'});
    const closeLine = makeLine(chartData.close, 'Close', GREY);
    const buys = makeMarkers('Buy', 'triangle-up', GREEN);
    const sells = makeMarkers('Sell', 'triangle-down', RED);
    drawPlot(priceChart, [closeLine, buys, sells], makeLayout([chartData.close]));
  };
  deferDraw(() => renderPeriod(names.length - 1));
  return makeSection(
      'trading', 'Back-test',
      makeControls(makeSelect('Period', names, renderPeriod, names.length - 1)), details,
      makeColumns(
          makeTitledPanel('Equity', equityChart),
          makeTitledPanel('Prices and trades', priceChart)));
}

TASK_PAGES.trading = {
  getSubject({prices, market}) {
    const synthetic = market === 'planted' ? 'a synthetic market with a planted pattern' :
                                             'a synthetic random walk';
    return `${prices.split('/').at(-1) || synthetic}: a research back-test, which places no orders`;
  },
  getOutcome: summary => summary.trading?.test.verdict,
  getStats: summary => summary.trading &&
      [
        ['Test return', formatPercent(summary.test_return)],
        ['Buy and hold', formatPercent(summary.test_buy_and_hold)],
      ],
  makeSection: run => run.summary.trading && run.backtest.test && makeTradingSection(run),
};
