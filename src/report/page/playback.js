function decodeImage({width, height, palette, runs}, step) {
  if (!runs[step]) return makeNote('Only the first steps have pictures.');
  const canvas = makeHtml(
      'canvas', {class: 'drawing', width, height, role: 'img', 'aria-label': 'The observation'});
  const image = new ImageData(width, height);
  const pixels = new DataView(image.data.buffer);
  let pixelIndex = 0;
  for (const [value, count] of splitRows(runs[step], 2)) {
    const color = !palette ?
        value :
        parseInt((value ? COLORS[(value - 1) % COLORS.length] : LIGHT_GREY).slice(1), 16);
    for (const end = pixelIndex + count; pixelIndex < end; ++pixelIndex)
      pixels.setUint32(4 * pixelIndex, 256 * color + 255);
  }
  canvas.getContext('2d').putImageData(image, 0, 0);
  return canvas;
}

// Returns a function that maps a step to the elements showing its observation.
function makeSceneRenderer(episode, task) {
  const renderImage = step => episode.pictures ? [decodeImage(episode.pictures, step)] : [];
  if (!episode.observations) {
    return episode.pictures ? renderImage :
                              () => [makeNote('The observations are too large to show.')];
  }
  const observations =
      splitRows(episode.observations, episode.observations.length / (episode.rewards.length + 1));
  if (task.scene.draw) {
    const newestFrames = observations.map(stack => stack.slice(-task.scene.inputCount));
    const drawScene = step =>
        task.scene.draw(newestFrames[step], newestFrames.slice(0, step), task.options);
    return step => [makeDrawing(360, 240, 'The task at this step', drawScene(step))];
  }
  const makeStat = (value, i) => [task.getInputName(i), formatNumber(value)];
  return step => [...renderImage(step), makeStatList(observations[step].map(makeStat))];
}

// One action's return distribution at `step`, over bins shared by all actions.
function makeHistogram({bins, heights}, actionCount, step, index) {
  const binHeights = getRow(heights, bins, step * actionCount + index);
  const maxHeight = Math.max(...binHeights, 1);
  return makeHtml(
      'span', {class: 'histogram', role: 'img', 'aria-label': 'Distribution of returns'},
      binHeights.map(height => makeHtml('span', {style: `height: ${100 * height / maxHeight}%`})));
}

// Returns the controls and pictures of an episode. Calls onStep(step, action) for each one shown.
function makeEpisodePlayer(episode, task, label, sceneId, onStep = () => {}) {
  const {rewards, layers, legal} = episode;
  const actions = splitRows(episode.actions, task.branchCount);
  const outputs = layers.at(-1);
  const renderScene = makeSceneRenderer(episode, task);
  const sceneElement = makeHtml('div', {id: sceneId});
  const bars = makeHtml('div', {class: 'actions'});
  const endReason = episode.terminated ? 'the episode has ended' :
      episode.truncated                ? 'cut by its time limit' :
                                         'the recording stops here';

  const renderStep = step => {
    const values = getRow(outputs.activations, outputs.units.length, step);
    const [low, high] = getExtent(values);
    const isFinalStep = step === actions.length;
    const chosenAction = actions[step] ?? [];
    const histograms = step < outputs.histograms?.low.length && outputs.histograms;
    const makeBar = (action, i) => {
      const isIllegal = legal && !legal[step * values.length + i];
      const fraction = high > low ? (values[i] - low) / (high - low) : 1;
      const chosenClass = chosenAction.includes(action) ? ' chosen' : '';
      return makeHtml(
          'div', {class: `action${chosenClass}${isIllegal ? ' illegal' : ''}`},
          makeHtml('span', {class: 'name'}, task.getOutputName(action)),
          histograms ? makeHistogram(histograms, values.length, step, i) :
                       makeHtml('span', {class: 'bar', style: `width: ${15 + 85 * fraction}%`}),
          makeHtml('span', {class: 'value'}, formatNumber(values[i], 6)));
    };
    sceneElement.replaceChildren(...renderScene(step));
    const isTerminal = isFinalStep && episode.terminated;
    bars.replaceChildren(
        ...(isTerminal ? [makeNote('Nothing more can be earned.')] : outputs.units.map(makeBar)));
    if (histograms && !isTerminal) {
      bars.append(makeNote(
          `Each action's learned distribution of returns, from ${
              formatNumber(histograms.low[step])} `,
          `on the left to ${formatNumber(histograms.high[step])} on the right.`));
    }
    if (task.branchCount > 1 && !isFinalStep)
      bars.prepend(makeNote(`Action ${task.getActionName(chosenAction)}`));
    onStep(step, chosenAction);
    const partialReturn = rewards.slice(0, step).reduce((a, b) => a + b, 0);
    return `step ${step} of ${actions.length}, return ${formatNumber(partialReturn, 6)}${
        isFinalStep ? `: ${endReason}` : ''}`;
  };
  const intervalMs = task.scene.intervalMs ?? (actions.length > 50 ? 66 : 400);
  return [
    makePlayer(label, actions.length + 1, 0, intervalMs, renderStep),
    makeColumns(sceneElement, bars),
  ];
}

function makePlaybackSection(policyFrame, task) {
  const {episode} = policyFrame.played;
  const outputs = episode.layers.at(-1);
  const network = makeNetworkDiagram(episode.layers, task);
  return makeSection(
      'playback', 'A greedy episode',
      makeEpisodePlayer(episode, task, 'Step of the episode', 'scene', network.render),
      network.diagram,
      makeNote(
          `The policy from step ${formatInteger(policyFrame.policy_step)}. `,
          !outputs.histograms && 'Bars run from the step’s lowest Q-value to its highest. ',
          task.options.risk < 1 &&
              `Values are means of the worst ${
                  formatNumber(100 * task.options.risk)}% of the returns. `,
          'The diagram has the units that vary most; blue is positive and ',
          'orange negative, and a line is a unit’s output times its weight (grey: the output alone).'));
}
