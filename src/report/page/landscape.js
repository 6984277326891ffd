// Q-values over the grid, or over two inputs.

const VALUE_COLORS = [[0, '#f3f7fd'], [0.5, '#9cc0ee'], [1, '#4585dc']];
const ERROR_COLORS = [[0, '#5b93e0'], [0.5, '#ffffff'], [1, '#ec8f47']];
const COLOR_BAR = {
  thickness: 10,
  outlinewidth: 0,
  xpad: 4
};

// Returns the training frames, followed by the frame of the selected policy.
function buildTimeline(snapshots, formatPolicyCaption) {
  const formatCaption = frame =>
      `step ${formatInteger(frame.step)}, episode ${formatInteger(frame.episode)}`;
  const {frames, portrait: policyFrame} = snapshots;
  const allFrames = frames.map(frame => ({...frame, caption: formatCaption(frame)}));
  if (policyFrame && policyFrame.step >= frames.at(-1).step)
    allFrames.push({...policyFrame, caption: (formatPolicyCaption ?? formatCaption)(policyFrame)});
  return allFrames;
}

function makeGridSection(snapshots, task) {
  const {positions, exact} = snapshots.lattice;
  const frames = buildTimeline(
      snapshots,
      policyFrame => `the kept policy, from step ${formatInteger(policyFrame.policy_step)}`);
  const sideLength = positions.length;
  const maxPosition = positions.at(-1);
  const cells = range(sideLength).filter(i => Number.isInteger(positions[i]));
  const isGoal = point => point === sideLength * sideLength - 1;
  const [cellChart, surfaceChart] = [makeChart('cells', true), makeChart('surface', true)];
  const axis = {
    showgrid: false,
    constrain: 'domain',
    fixedrange: true,
    dtick: maxPosition < 12 ? 1 : undefined
  };
  const layout = {
    xaxis: {...axis, ...makeAxisTitle('column')},
    yaxis: {...axis, ...makeAxisTitle('row'), autorange: 'reversed', scaleanchor: 'x'},
  };
  const views =
      ['Value', ...(exact.some(value => value !== null) ? ['Error against the exact value'] : [])];
  let [viewIndex, frameIndex] = [0, frames.length - 1];

  // All frames share one color scale, so that the growth of the values is visible.
  const getMaxValues = frame => splitRows(frame.values, 4).map(values => Math.max(...values));
  const [zmin, zmax] = getExtent([...getMaxValues(frames.at(-1)).slice(0, -1), ...exact]);

  const drawCharts = () => {
    const frame = frames[frameIndex];
    const maxValues = getMaxValues(frame);
    const getError = point => exact[point] === null ? null : maxValues[point] - exact[point];
    const formatHover = point => {
      const [row, column] = [Math.floor(point / sideLength), point % sideLength];
      const lines =
          [`row ${formatNumber(positions[row])}, column ${formatNumber(positions[column])}`];
      for (const [action, value] of getRow(frame.values, 4, point).entries())
        lines.push(`${escapeMarkup(task.getOutputName(action))}: ${formatNumber(value, 6)}`);
      if (exact[point] !== null) lines.push(`exact best: ${formatNumber(exact[point], 6)}`);
      return lines.join('<br>');
    };
    const makeHeatmap = (indexes, getValue) => {
      const mapGrid = callback =>
          indexes.map(row => indexes.map(column => callback(row * sideLength + column)));
      const coordinates = indexes.map(i => positions[i]);
      return {
        type: 'heatmap',
        x: coordinates,
        y: coordinates,
        z: mapGrid(getValue),
        hovertext: mapGrid(formatHover),
        hoverinfo: 'text',
        hoverongaps: false,
        colorbar: COLOR_BAR,
        colorscale: VALUE_COLORS,
        zmin,
        zmax,
      };
    };
    const getCellValue = point => isGoal(point) ? null :
        viewIndex                               ? getError(point) :
                                                  maxValues[point];
    const points = cells.flatMap(row => cells.map(column => row * sideLength + column));
    const maxError = Math.max(...points.map(point => Math.abs(getError(point))), 1e-9);
    const hasLargeCells = cells.length <= 8;
    const formatLabel = point => {
      if (isGoal(point)) return hasLargeCells ? '<b>goal</b>' : '<b>G</b>';
      const arrow = '↑↓←→'[getRow(frame.values, 4, point).indexOf(maxValues[point])] ?? '?';
      if (!hasLargeCells) return point === 0 ? `<b>S</b>${arrow}` : arrow;
      return `<b>${point === 0 ? 'start ' : ''}${arrow}</b><br>${getCellValue(point).toFixed(3)}`;
    };
    const labels = {
      mode: 'text',
      x: points.map(point => positions[point % sideLength]),
      y: points.map(point => positions[Math.floor(point / sideLength)]),
      text: points.map(formatLabel),
      textfont: {size: cells.length <= 5 ? 15 : 10},
      hoverinfo: 'skip',
    };
    const errorScale = viewIndex ? {colorscale: ERROR_COLORS, zmin: -maxError, zmax: maxError} : {};
    drawPlot(
        cellChart, [{...makeHeatmap(cells, getCellValue), xgap: 2, ygap: 2, ...errorScale}, labels],
        layout);
    const contours = {coloring: 'heatmap', showlines: true};
    const line = {color: 'white', width: 0.7};
    const surface = makeHeatmap(range(sideLength), point => maxValues[point]);
    drawPlot(surfaceChart, [{...surface, type: 'contour', contours, line}], layout);
    return frame.caption;
  };
  const selectView = index => {
    viewIndex = index;
    drawCharts();
  };
  const selectFrame = index => {
    frameIndex = index;
    return drawCharts();
  };
  const controls = makePlayer('Point in training', frames.length, frameIndex, 250, selectFrame);
  controls.append(makeSelect('Cells show', views, selectView));
  return makeSection(
      'landscape', 'Q-value landscape', controls,
      makeColumns(
          makeTitledPanel('Cells, with their greedy actions', cellChart),
          makeTitledPanel('The surface between the cells', surfaceChart)),
      makeNote(
          'Point at a place for the value of each action. ',
          cells.length <= maxPosition &&
              `This shows ${cells.length} of the ${maxPosition + 1} cells along a side.`));
}

function makeSliceSection(slices, task) {
  const {inputs, planes, medians} = slices;
  const names = inputs.map(input => input.name || task.getInputName(input.index));
  const [valueChart, actionChart] =
      [makeChart('slice-values', true), makeChart('slice-actions', true)];
  const getPositions = input => input.categories?.map(escapeMarkup) ?? input.ticks;
  // The inputs are in the order of their importance.
  const axisInputs = [0, Math.min(1, inputs.length - 1)];

  const drawCharts = () => {
    const [first, second] = [...axisInputs].sort((a, b) => a - b);
    const plane = planes.find(({x, y}) => x === first && y === second);
    const toMatrix = list => {
      const rows = splitRows(list, inputs[first].ticks.length);
      return axisInputs[0] === first ? rows : rows[0].map((_, i) => rows.map(row => row[i]));
    };
    const isSingleInput = first === second;
    const bestActions = splitRows(plane.actions, task.branchCount);
    const uniqueActions = new Map(bestActions.map(action => [String(action), action]));
    const sortedActions = [...uniqueActions.values()].sort((a, b) => a[0] - b[0]);
    const actionIndices = new Map(sortedActions.map((action, i) => [String(action), i]));
    // An unbranched action keeps its color across planes.
    const getColor = (action, i) => COLORS[(task.branchCount > 1 ? i : action[0]) % COLORS.length];
    const formatHover = (value, i) =>
        `${escapeMarkup(task.getActionName(bestActions[i]))}: ${formatNumber(value, 6)}`;
    const baseTrace = {
      type: 'heatmap',
      x: getPositions(inputs[axisInputs[0]]),
      y: isSingleInput ? [0] : getPositions(inputs[axisInputs[1]]),
      text: toMatrix(plane.values.map(formatHover)),
      hovertemplate: `%{x}${isSingleInput ? '' : ', %{y}'}<br>%{text}<extra></extra>`,
    };
    const [xaxis, yaxis] =
        axisInputs.map(i => ({
                         ...makeAxisTitle(names[i]),
                         type: inputs[i].categories ? 'category' : 'linear',
                         categoryarray: inputs[i].categories && getPositions(inputs[i]),
                         hoverformat: '.4~g',
                         showgrid: false,
                         exponentformat: 'e',
                       }));
    const layout = {xaxis, yaxis: {...yaxis, visible: !isSingleInput}};
    drawPlot(
        valueChart,
        [{...baseTrace, z: toMatrix(plane.values), colorscale: 'Viridis', colorbar: COLOR_BAR}],
        layout);
    const colorStops = sortedActions.flatMap(
        (action, i) => [i, i + 1].map(end => [end / sortedActions.length, getColor(action, i)]));
    const ticks = {
      tickvals: range(sortedActions.length),
      ticktext: sortedActions.map(a => escapeMarkup(task.getActionName(a)))
    };
    drawPlot(
        actionChart, [{
          ...baseTrace,
          z: toMatrix(bestActions.map(action => actionIndices.get(String(action)))),
          zmin: -0.5,
          zmax: sortedActions.length - 0.5,
          colorscale: colorStops,
          colorbar: {...COLOR_BAR, ...ticks},
          showscale: sortedActions.length <= 20,
        }],
        layout);
  };
  // Selecting the other axis's input swaps the axes.
  const selectInput = (axis, index) => {
    if (axisInputs[1 - axis] === index) {
      axisInputs[1 - axis] = axisInputs[axis];
      axisSelects[1 - axis].lastChild.selectedIndex = axisInputs[axis];
    }
    axisInputs[axis] = index;
    drawCharts();
  };
  const axisSelects = ['Across', 'Up'].map(
      (label, axis) =>
          makeSelect(label, names, index => selectInput(axis, index), axisInputs[axis]));
  deferDraw(drawCharts);
  return makeSection(
      'landscape', 'Q-value landscape', inputs.length > 1 && makeControls(axisSelects),
      makeColumns(
          makeTitledPanel('Best value', valueChart), makeTitledPanel('Best action', actionChart)),
      makeNote(
          'The kept policy, over the range that each input has in replay. The other inputs stay at ',
          'their medians, so some points are far from anything it has seen. ',
          task.masked && 'Masks are left out. ',
          inputs.length < medians.length &&
              `Of ${medians.length} inputs, these ${
                  inputs.length} vary and drive the decisions most.`));
}
