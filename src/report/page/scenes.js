// Renderers of the built-in tasks' observations on a 360 x 240 canvas.

function drawLine(x1, y1, x2, y2, color, width, overrides = {}) {
  const style = {stroke: color, 'stroke-width': width, 'stroke-linecap': 'round'};
  return makeSvg('line', {x1, y1, x2, y2, ...style, ...overrides});
}

function drawDot(cx, cy, r, fill) {
  return makeSvg('circle', {cx, cy, r, fill});
}

function drawPolyline(points, color, width) {
  const style = {fill: 'none', stroke: color, 'stroke-width': width, 'stroke-linejoin': 'round'};
  return makeSvg('polyline', {points: points.join(' '), ...style});
}

function drawGrid(observation, history, options) {
  const size = Number(options.grid_size);
  const cellSize = 232 / size;
  const toOffset = fraction => cellSize * (0.5 + fraction * (size - 1));
  const toPoint = ([row, column]) => [64 + toOffset(column), 4 + toOffset(row)];
  const gridLines = range(size <= 40 ? size + 1 : 2).map(i => i * (size <= 40 ? cellSize : 232));
  const markerSize = Math.max(cellSize, 10);
  const [goalX, goalY] = toPoint([1, 1]).map(center => center - markerSize / 2);
  return [
    makeSvg('rect', {x: goalX, y: goalY, width: markerSize, height: markerSize, fill: '#bfe5cf'}),
    size <= 6 &&
        makeSvg(
            'text', {x: goalX + cellSize / 2, y: goalY + cellSize / 2 + 4, 'text-anchor': 'middle'},
            'goal'),
    gridLines.map(
        offset =>
            [drawLine(64, 4 + offset, 296, 4 + offset, GREY, 0.5),
             drawLine(64 + offset, 4, 64 + offset, 236, GREY, 0.5)]),
    drawPolyline([...history, observation].map(toPoint), '#b5c8ea', 4),
    drawDot(...toPoint(observation), markerSize / 3.5, BLUE),
  ];
}

function drawCartPole([position, , angle]) {
  const x = 180 + position * 65;
  return [
    drawLine(24, 192, 336, 192, GREY, 2),
    [24, 336].map(end => drawLine(end, 180, end, 192, GREY, 2)),
    makeSvg('rect', {x: x - 24, y: 168, width: 48, height: 22, rx: 4, fill: TEXT_COLOR}),
    drawLine(x, 170, x + 120 * Math.sin(angle), 170 - 120 * Math.cos(angle), ORANGE, 7),
    drawDot(x, 172, 4, 'white'),
  ];
}

function drawAcrobot([cos1, sin1, cos2, sin2]) {
  const linkLength = 55;
  const elbow = [180 + linkLength * sin1, 120 + linkLength * cos1];
  const tip = [
    elbow[0] + linkLength * (sin1 * cos2 + cos1 * sin2),
    elbow[1] + linkLength * (cos1 * cos2 - sin1 * sin2),
  ];
  return [
    drawLine(50, 120 - linkLength, 310, 120 - linkLength, GREEN, 1.5, {'stroke-dasharray': 5}),
    makeSvg('text', {x: 50, y: 114 - linkLength, class: 'note'}, 'goal'),
    drawLine(180, 120, ...elbow, BLUE, 8),
    drawLine(...elbow, ...tip, ORANGE, 8),
    drawDot(180, 120, 5, TEXT_COLOR),
    drawDot(...elbow, 5, TEXT_COLOR),
  ];
}

function drawMountainCar([position]) {
  const toPoint = (x, offsetY = 0) => [15 + (x + 1.2) * 183, 135 - 80 * Math.sin(3 * x) - offsetY];
  const [x, y] = toPoint(0.5);
  return [
    drawPolyline(range(61).map(i => toPoint(-1.2 + 0.03 * i)), GREY, 2),
    drawLine(x, y, x, y - 34, TEXT_COLOR, 2),
    makeSvg('path', {d: `M${x} ${y - 34}l20 7l-20 7z`, fill: GREEN}),
    drawDot(...toPoint(position, 10), 9, BLUE),
  ];
}

function drawTMaze(observation, history) {
  const [cue] = history[0] ?? observation;
  const side = cue < 0 ? 'left' : 'right';
  return [
    drawPolyline([[180, 222], [180, 40], [100, 40], [260, 40]], LIGHT_GREY, 30),
    drawDot(180 + 70 * cue, 40, 7, GREEN),
    history.length === 0 && makeSvg('text', {x: 206, y: 216}, `cue: ${side}`),
    history.length <= 10 && drawDot(180, 212 - 17.2 * history.length, 9, BLUE),
  ];
}

const SCENES = {
  grid: {inputCount: 2, intervalMs: 400, draw: drawGrid},
  cartpole: {inputCount: 4, intervalMs: 20, draw: drawCartPole},
  acrobot: {inputCount: 6, intervalMs: 100, draw: drawAcrobot},
  mountaincar: {inputCount: 2, intervalMs: 33, draw: drawMountainCar},
  tmaze: {inputCount: 2, intervalMs: 300, draw: drawTMaze},
};

// Returns the task's renderer, and the naming functions for its inputs and actions.
function describeTask(options, {observation, actions, inputs}) {
  const scene = Object.hasOwn(SCENES, options.env) ? SCENES[options.env] : {};
  const fields = observation.beside_images ?? observation.fields;
  // Names observation element `index` or, if `isEncoded`, that input after one-hot encoding.
  const getName = (index, isEncoded) => {
    const names = observation.beside_images ? [] : inputs ?? [];
    let [remainder, offset] = [index, 0];
    for (const field of fields) {
      const width = isEncoded && field.categories || 1;
      if (remainder < field.size * width) {
        const element = Math.floor(remainder / width);
        const name = names[offset + element] ?? field.name + (field.size > 1 ? `[${element}]` : '');
        const category = field.labels?.[remainder % width] ?? field.first + remainder % width;
        return name + (width > 1 ? ` = ${category}` : '');
      }
      remainder -= field.size * width;
      offset += field.size;
    }
    return observation.beside_images ? `image feature ${remainder}` :
                                       names[index] ?? `input ${index}`;
  };
  const choices = actions.choices ?? [];
  const branchCount = actions.numbered ? 1 : Math.max(choices.length, 1);
  // Maps an output of a branching network to [choice index, action value].
  const decodeOutput = output => {
    let [choice, remainder] = [0, output];
    while (remainder >= choices[choice].count) remainder -= choices[choice++].count;
    return [choice, choices[choice].start + remainder];
  };
  const getOutputName = output => {
    if (!choices.length) return actions.names[output] ?? `action ${actions.start + output}`;
    if (!actions.numbered) return `choice ${decodeOutput(output).join(' = ')}`;
    const getStride = i => choices.slice(i + 1).reduce((product, {count}) => product * count, 1);
    return `[${
        choices.map(({count, start}, i) => start + Math.floor(output / getStride(i)) % count)}]`;
  };
  return {
    scene,
    options,
    branchCount,
    masked: actions.masked,
    getOutputName,
    // An action has one output index per branch.
    getActionName: outputs => branchCount > 1 ?
        `[${outputs.map(output => decodeOutput(output)[1])}]` :
        getOutputName(outputs[0]),
    getInputName: index => getName(index, false),
    getEncodedName: index => getName(index, true),
  };
}
