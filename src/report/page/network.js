// The network diagram. Returns the SVG element, and a function that renders one episode step.

function makeNetworkDiagram(layers, task) {
  const [width, margin, maxNameLength] = innerWidth < 600 ? [400, 84, 10] : [880, 150, 20];
  const top = 44;
  const height = top + 24 * Math.max(6, ...layers.map(layer => layer.units.length));
  const lastDepth = layers.length - 1;
  const getX = depth => margin + (width - 2 * margin) * depth / lastDepth;
  const getY = (layer, i) => top + (height - top) * (i + 0.5) / layer.units.length;
  const truncateName = name =>
      name.length > maxNameLength ? `${name.slice(0, maxNameLength - 1)}…` : name;

  const edges = [];
  const nodes = [];
  const labels = [];
  layers.forEach((layer, depth) => {
    const previousLayer = layers[depth - 1];
    const title = layer.name === 'dense' ? `layer ${layer.depth}` : layer.name;
    const countLabel = layer.units.length < layer.size ?
        `${layer.units.length} of ${formatInteger(layer.size)}` :
        '';
    labels.push(
        makeSvg('text', {x: getX(depth), y: 14, 'text-anchor': 'middle'}, title),
        makeSvg(
            'text', {x: getX(depth), y: 30, 'text-anchor': 'middle', class: 'note'}, countLabel));
    const scale = Math.max(...getExtent(layer.activations).map(Math.abs)) || 1;
    layer.units.forEach((unit, i) => {
      const tooltip = makeSvg('title');
      const circle = makeSvg('circle', {cx: getX(depth), cy: getY(layer, i), r: 8}, tooltip);
      nodes.push({layer, i, unit, scale, circle, tooltip});
      if (depth === 0 || depth === lastDepth) {
        const name = depth > 0        ? task.getOutputName(unit) :
            layer.name === 'channels' ? `channel ${unit}` :
                                        task.getEncodedName(unit);
        const anchor =
            depth === 0 ? {x: getX(0) - 16, 'text-anchor': 'end'} : {x: getX(lastDepth) + 16};
        labels.push(makeSvg('text', {...anchor, y: getY(layer, i) + 4}, truncateName(name)));
      }
      previousLayer?.units.forEach((_, sourceIndex) => {
        const source = {x1: getX(depth - 1), y1: getY(previousLayer, sourceIndex)};
        const endpoints = {...source, x2: getX(depth), y2: getY(layer, i)};
        const weight = layer.weights?.[i * previousLayer.units.length + sourceIndex];
        edges.push({depth, previousLayer, sourceIndex, weight, line: makeSvg('line', endpoints)});
      });
    });
  });
  const backgrounds = nodes.map(({circle}) => populateElement(circle.cloneNode(), {fill: 'white'}));
  const diagram = makeDrawing(
      width, height, 'The network, from inputs to actions', edges.map(edge => edge.line),
      backgrounds, nodes.map(node => node.circle), labels);
  diagram.classList.add('network');

  const render = (step, action) => {
    const getActivation = (layer, i) => layer.activations[step * layer.units.length + i];
    const signals =
        edges.map(edge => getActivation(edge.previousLayer, edge.sourceIndex) * (edge.weight ?? 1));
    const maxSignals = layers.map(() => 1e-9);
    edges.forEach(
        ({depth}, i) => maxSignals[depth] = Math.max(maxSignals[depth], Math.abs(signals[i])));
    edges.forEach(({depth, weight, line}, i) => {
      const fraction = Math.abs(signals[i]) / maxSignals[depth];
      const stroke = weight === undefined ? GREY : signals[i] > 0 ? BLUE : ORANGE;
      const opacity = 0.03 + fraction * (weight === undefined ? 0.3 : 0.75);
      populateElement(line, {stroke, 'stroke-opacity': opacity});
    });
    for (const {layer, i, unit, scale, circle, tooltip} of nodes) {
      const value = getActivation(layer, i);
      const isChosen = layer === layers[lastDepth] && action.includes(unit);
      tooltip.textContent = formatNumber(value, 6);
      populateElement(circle, {
        fill: value >= 0 ? BLUE : ORANGE,
        'fill-opacity': Math.abs(value) / scale,
        stroke: isChosen ? TEXT_COLOR : GREY,
        'stroke-width': isChosen ? 3 : 1,
      });
    }
  };
  return {diagram, render};
}
