// DOM, formatting and chart helpers. Run text must become a text node or pass `escapeMarkup`.

const COLORS =
    ['#2563c9', '#d9730d', '#17824d', '#b8336a', '#7149c6', '#0e8c9c', '#8a6d1d', '#5d6879'];
const [BLUE, ORANGE, GREEN] = COLORS;
const [TEXT_COLOR, GREY, LIGHT_GREY, RED] = ['#1c2330', '#9aa5b5', '#e7eaf0', '#cf3b3b'];

// Page hooks of tasks that define their own score, keyed by `env`: `getSubject`, `getOutcome`,
// `getStats` and `makeSection`. The last three may return a falsy value.
const TASK_PAGES = {};

function readEmbeddedJson(id) {
  return JSON.parse(document.getElementById(id).textContent);
}

function populateElement(element, attributes, children = []) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith('on')) {
      element.addEventListener(name.slice(2), value);
    } else {
      element.setAttribute(name, value);
    }
  }
  element.append(...children.flat(Infinity).filter(child => child || child === 0));
  return element;
}

function makeHtml(tag, attributes = {}, ...children) {
  return populateElement(document.createElement(tag), attributes, children);
}

function makeSvg(tag, attributes = {}, ...children) {
  return populateElement(
      document.createElementNS('http://www.w3.org/2000/svg', tag), attributes, children);
}

function makeDrawing(width, height, label, ...children) {
  const attributes =
      {class: 'drawing', viewBox: `0 0 ${width} ${height}`, role: 'img', 'aria-label': label};
  return makeSvg('svg', attributes, children);
}

function makeNote(...children) {
  return makeHtml('p', {class: 'note'}, children);
}

function makeSection(id, title, ...children) {
  return makeHtml('section', {id}, makeHtml('h2', {}, title), children);
}

const makeColumns = (...children) => makeHtml('div', {class: 'columns'}, children);
const makeControls = (...children) => makeHtml('div', {class: 'controls'}, children);

function makeTable(header, rows) {
  const makeRow = (tag, cells) => makeHtml('tr', {}, cells.map(cell => makeHtml(tag, {}, cell)));
  return makeHtml(
      'div', {class: 'scrolls'},
      makeHtml('table', {}, makeRow('th', header), rows.map(cells => makeRow('td', cells))));
}

function makeStatList(pairs) {
  const makeStat = ([name, value]) =>
      makeHtml('div', {}, makeHtml('dt', {}, name), makeHtml('dd', {}, value));
  return makeHtml('dl', {class: 'figures'}, pairs.filter(Boolean).map(makeStat));
}

function makeSwatch(color) {
  return makeHtml('span', {class: 'swatch', style: `background: ${color}`});
}

// Calls onChange(index) when the selection changes.
function makeSelect(label, names, onChange, initialIndex = 0) {
  const select = makeHtml(
      'select', {'aria-label': label, onchange: () => onChange(select.selectedIndex)},
      names.map(name => makeHtml('option', {}, name)));
  select.selectedIndex = initialIndex;
  return makeHtml('label', {}, `${label} `, select);
}

// A slider with a play button. render(index) draws a position and returns its caption.
function makePlayer(label, count, initialIndex, intervalMs, render) {
  const caption = makeHtml('output');
  const slider = makeHtml('input', {type: 'range', min: 0, max: count - 1, 'aria-label': label});
  const button = makeHtml('button', {class: 'play'}, 'Play');
  let timer = null;
  const seek = index => {
    slider.value = index;
    caption.textContent = render(index);
  };
  const stopPlayback = () => {
    clearInterval(timer);
    timer = null;
    button.textContent = 'Play';
  };
  const advanceFrame = () =>
      slider.valueAsNumber + 1 < count ? seek(slider.valueAsNumber + 1) : stopPlayback();
  slider.oninput = () => {
    stopPlayback();
    seek(slider.valueAsNumber);
  };
  button.onclick = () => {
    if (timer) return stopPlayback();
    if (slider.valueAsNumber + 1 === count) seek(0);
    button.textContent = 'Pause';
    timer = setInterval(advanceFrame, intervalMs);
  };
  deferDraw(() => seek(initialIndex));
  return makeControls(button, slider, caption);
}

function range(count) {
  return Array.from({length: count}, (_, index) => index);
}

// Returns row `index` of a flattened matrix with `width` columns.
function getRow(list, width, index) {
  return list.slice(index * width, (index + 1) * width);
}

function splitRows(list, width) {
  return range(list.length / width).map(index => getRow(list, width, index));
}

function getExtent(values) {
  return values.reduce(
      ([low, high], value) =>
          value === null ? [low, high] : [Math.min(low, value), Math.max(high, value)],
      [Infinity, -Infinity]);
}

function formatNumber(value, digits = 4) {
  if (typeof value !== 'number') return '–';
  return String(
      Number(Math.abs(value) >= 10 ** digits ? value.toFixed(0) : value.toPrecision(digits)));
}

function formatInteger(value) {
  return typeof value === 'number' ? value.toLocaleString('en-US') : '–';
}

function formatDuration(seconds) {
  if (seconds < 100) return `${formatNumber(seconds, 2)} s`;
  return seconds < 6000 ? `${formatNumber(seconds / 60, 2)} min` :
                          `${formatNumber(seconds / 3600, 2)} h`;
}

// Plotly interprets some HTML tags and entities in labels.
function escapeMarkup(text) {
  return text.replaceAll('&', '&amp;').replaceAll('<', '&lt;').replaceAll('>', '&gt;');
}

// Charts take their size from the page, so drawing is deferred until after layout.
const deferredDraws = [];

function deferDraw(draw) {
  deferredDraws.push(draw);
}

function runDeferredDraws() {
  for (const draw of deferredDraws.splice(0)) draw();
  document.body.dataset.ready = true;
}

function makeChart(id, isTall = false) {
  return makeHtml('div', {id, class: isTall ? 'chart tall' : 'chart'});
}

function makeTitledPanel(title, ...children) {
  return makeHtml('div', {}, makeHtml('h3', {}, title), children);
}

function drawPlot(element, traces, {xaxis, yaxis, ...layout} = {}) {
  const axisDefaults = {
    gridcolor: LIGHT_GREY,
    zeroline: false,
    automargin: true,
    exponentformat: 'SI',
    minorloglabels: 'complete'
  };
  const fullLayout = {
    margin: {l: 8, r: 8, t: 8, b: 8},
    font: {family: 'system-ui, sans-serif', size: 12, color: TEXT_COLOR},
    showlegend: false,
    legend: {orientation: 'h', x: 0, y: 1, yanchor: 'bottom'},
    hoverlabel: {bgcolor: 'white', font: {color: TEXT_COLOR}, namelength: -1},
    // On a touch screen, dragging must scroll the page.
    dragmode: matchMedia('(pointer: coarse)').matches ? false : 'zoom',
    xaxis: {...axisDefaults, ...xaxis},
    yaxis: {...axisDefaults, ...yaxis},
    ...layout,
  };
  Plotly.react(element, traces, fullLayout, {responsive: true, displayModeBar: false});
}

function makeAxisTitle(text) {
  return {title: {text: escapeMarkup(text), standoff: 6}};
}
