// What drives the decisions: the ranked inputs, one decision, and a tree that imitates the policy.

const MAX_RANKED_INPUTS = 12;
const MAX_DECISION_INPUTS = 5;

function formatCell(value) {
  if (Array.isArray(value)) return `[${value}]`;
  return typeof value === 'number' ? formatNumber(value, 6) : value;
}

function makeImportancePanel({importance, change_rate: changeRates, decisions}) {
  const ranking = Object.entries(importance).sort((a, b) => b[1] - a[1]);
  const makeRow = ([name, value]) =>
      [name,
       makeHtml(
           'span', {class: 'rank-bar', style: `width: ${100 * value / (ranking[0][1] || 1)}%`}),
       formatNumber(value, 2),
       `${formatNumber(100 * changeRates[name], 2)}%`,
  ];
  return makeHtml(
      'div', {id: 'importance'}, makeHtml('h3', {}, 'The inputs, ranked'),
      makeTable(
          ['Input', '', 'Q-value lost', 'Decisions changed'],
          ranking.slice(0, MAX_RANKED_INPUTS).map(makeRow)),
      makeNote(
          `Each input in turn takes its value from another of ${
              formatInteger(decisions)} decisions.`,
          ranking.length > MAX_RANKED_INPUTS &&
              ` These are the first ${MAX_RANKED_INPUTS} of ${ranking.length} inputs.`));
}

function makeDecisionPanel({action, margin, inputs}) {
  const makeRow = input =>
      [input.name,
       formatCell(input.value),
       formatNumber(input.contribution, 2),
       'tipping_value' in input ?
           `action ${formatCell(input.tipped_action)} at ${formatCell(input.tipping_value)}` :
           '–',
  ];
  return makeHtml(
      'div', {id: 'decision'},
      makeHtml(
          'h3', {},
          `One decision: action ${formatCell(action)}, which leads by ${formatNumber(margin, 3)}`),
      makeTable(
          ['Input', 'Value', 'Part of the lead', 'Tips it to'],
          inputs.slice(0, MAX_DECISION_INPUTS).map(makeRow)));
}

function makeTreeNode(node) {
  if ('action' in node) {
    return makeHtml(
        'span', {}, makeHtml('strong', {}, `action ${formatCell(node.action)} `),
        makeHtml(
            'span', {class: 'note'}, `${formatNumber(100 * node.share, 2)}% of the decisions`));
  }
  const codes = node.one_of?.map(formatCell).join(', ');
  const makeBranch = (test, child) => makeHtml('li', {}, `${test}: `, makeTreeNode(child));
  return makeHtml(
      'ul', {class: 'tree'},
      makeBranch(
          `${node.input} ${node.one_of ? `is one of ${codes}` : `≤ ${formatCell(node.at_most)}`}`,
          node.then),
      makeBranch('otherwise', node.else));
}

function makeTreePanel(tree) {
  return makeHtml(
      'div', {id: 'tree'}, makeHtml('h3', {}, 'A tree that imitates the policy'), makeStatList([
        ['Same action', `${formatNumber(100 * tree.agreement, 3)}%`],
        'return' in tree && [`Its return, ${tree.episodes} episodes`, formatNumber(tree.return)],
        'return' in tree && ['The policy’s, same seeds', formatNumber(tree.policy_return)],
      ]),
      makeTreeNode(tree.root));
}

function makeExplanationSection(explanation) {
  const {decision, tree} = explanation;
  return makeSection(
      'explanation', 'What drives the decisions',
      makeColumns(
          makeHtml(
              'div', {}, makeImportancePanel(explanation), decision && makeDecisionPanel(decision)),
          tree && makeTreePanel(tree)));
}
