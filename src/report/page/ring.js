// The replay ring buffer, drawn clockwise from the top.

function drawRing(ring) {
  const center = 160;
  const sectorCount = ring.held.length;
  const toPoint = (slot, radius) => {
    const angle = 2 * Math.PI * slot / ring.slots;
    return [center + radius * Math.sin(angle), center - radius * Math.cos(angle)];
  };
  const getFirstSlot = sector => Math.floor(sector * ring.slots / sectorCount);
  const makeArc = (sector, innerRadius, outerRadius, fill) => {
    const [startSlot, endSlot] = [getFirstSlot(sector), getFirstSlot(sector + 1)];
    const [outerStart, outerEnd] = [startSlot, endSlot].map(slot => toPoint(slot, outerRadius));
    const [innerStart, innerEnd] = [startSlot, endSlot].map(slot => toPoint(slot, innerRadius));
    const d = `M${outerStart}A${outerRadius} ${outerRadius} 0 0 1 ${outerEnd}` +
        `L${innerEnd}A${innerRadius} ${innerRadius} 0 0 0 ${innerStart}z`;
    return makeSvg('path', {d, fill});
  };
  const drawSector = (occupiedCount, i) => {
    if (occupiedCount === 0) return makeArc(i, 84, 136, '#f4f6f9');
    const age = (ring.head - getFirstSlot(i) + ring.slots) % ring.slots;
    const [positive, negative] = [ring.positive[i], ring.negative[i]];
    // The minimum of 2 keeps a single reward visible in a large sector.
    const getThickness = count => count && Math.max(2, 28 * count / occupiedCount);
    return makeSvg(
        'g', {},
        makeSvg(
            'title', {},
            `${formatInteger(occupiedCount)} transitions, up to ${formatInteger(age)} steps old: ` +
                `${formatInteger(positive)} positive rewards, ${formatInteger(negative)} negative`),
        makeArc(i, 116, 136, `hsl(217 70% ${40 + 50 * Math.min(1, age / ring.size)}%)`),
        makeArc(i, 84, 112, LIGHT_GREY),
        negative > 0 && makeArc(i, 84, 84 + getThickness(negative), '#eba5a0'),
        positive > 0 && makeArc(i, 112 - getThickness(positive), 112, GREEN));
  };
  const centeredText = {x: center, 'text-anchor': 'middle'};
  return makeDrawing(
      320, 320, 'The replay buffer', ring.held.map(drawSector),
      ring.batch.map(
          slot =>
              populateElement(drawDot(...toPoint(slot + 0.5, 145), 3, ORANGE), {class: 'drawn'})),
      drawLine(...toPoint(ring.head, 74), ...toPoint(ring.head, 156), TEXT_COLOR, 2.5),
      makeSvg(
          'text', {...centeredText, y: 158, style: 'font-size: 22px; font-weight: 600'},
          formatInteger(ring.size)),
      makeSvg(
          'text', {...centeredText, y: 178, class: 'note'},
          `of ${formatInteger(ring.capacity)} transitions`));
}

function makeRingSection(snapshots) {
  const frames = buildTimeline(snapshots);
  const ringElement = makeHtml('div');
  const legend = makeHtml('ul', {class: 'key'});
  const renderFrame = index => {
    const {ring, caption} = frames[index];
    const sumCounts = counts => counts.reduce((a, b) => a + b);
    const [positive, negative] = [sumCounts(ring.positive), sumCounts(ring.negative)];
    ringElement.replaceChildren(drawRing(ring));
    const batchSize = ring.batch.length;
    const entries = [
      [BLUE, 'Outer band: age, from dark (new) to pale (old)'],
      [GREEN, `${formatInteger(positive)} positive rewards`],
      ['#eba5a0', `${formatInteger(negative)} negative rewards`],
      [LIGHT_GREY, `${formatInteger(ring.size - positive - negative)} without reward`],
      [TEXT_COLOR, `The write position, slot ${formatInteger(ring.head)}`],
      [ORANGE, batchSize ? `${batchSize} draws of the latest batch` : 'No batch yet'],
    ];
    legend.replaceChildren(
        ...entries.map(([color, text]) => makeHtml('li', {}, makeSwatch(color), text)));
    return caption;
  };
  return makeSection(
      'replay', 'Replay',
      makePlayer('Point in training', frames.length, frames.length - 1, 250, renderFrame),
      makeColumns(ringElement, legend));
}
