import { h } from '../lib/dom.js';
import { formatCount } from '../lib/format.js';
import { renderCard, createCheckbox, renderCopyButton, createTabs } from './controls.js';

/** @import { Child } from '../lib/dom.js' */
/** @import { Gateway } from '../lib/gateway.js' */
/** @import { Caller } from '../lib/snippets.js' */

const MAX_SHOWN_CHARACTERS = 100_000;

// An approximate tokenizer for JSON, JavaScript and shell. The group names are CSS classes in data.css.
const TOKEN_PATTERN = new RegExp(
  [
    /(?<key>"(?:[^"\\\n]|\\.)*"(?=:))/,
    // The closing quote is optional. Otherwise each escaped quote of a truncated string would start a scan to its end.
    /(?<string>"(?:[^"\\\n]|\\.)*"?|'[^'"\n]*')/,
    /(?<comment>(?<!\S)\/\/ .*)/,
    /(?<number>(?<=[\s[,]|":)-?\d[\d.eE+-]*)/,
    /(?<keyword>(?<![\w/.-])(?:true|false|null|const|await|import|from|new|curl)\b|(?<= )--?[a-zA-Z][\w-]*)/,
  ]
    .map((part) => part.source)
    .join('|'),
  'g',
);

/** @param {string} code */
export function highlightSyntax(code) {
  /** @type {Child[]} */
  const parts = [];
  let end = 0;
  for (const token of code.matchAll(TOKEN_PATTERN)) {
    const kind = Object.entries(token.groups ?? {}).find(([, text]) => text)?.[0];
    parts.push(code.slice(end, token.index), h('span', { class: kind }, token[0]));
    end = token.index + token[0].length;
  }
  return [...parts, code.slice(end)];
}

/** @param {string} code */
export function renderCodeBlock(code) {
  const omittedCount = code.length - MAX_SHOWN_CHARACTERS;
  return h(
    'pre',
    { class: 'code', tabindex: '0' },
    highlightSyntax(code.slice(0, MAX_SHOWN_CHARACTERS)),
    omittedCount > 0 &&
      h(
        'span',
        { class: 'comment' },
        `\n… and ${formatCount(omittedCount, 'more character')}; Copy includes the full text.`,
      ),
  );
}

/**
 * A card of code to copy, in one or more variants.
 * @param {string} title
 * @param {Gateway} gateway
 * @param {Record<string, (caller: Caller) => string>} variants by tab name
 * @param {(variant: string) => Child} [renderIntro]
 */
export function createSnippetCard(title, gateway, variants, renderIntro) {
  const secretsCheckbox = createCheckbox('Include my credentials', { onchange: () => refresh() });
  /** @param {string} name */
  const buildCode = (name) => variants[name]({ gateway, includeSecrets: secretsCheckbox.input.checked });
  const names = Object.keys(variants);
  const view = createTabs(
    title,
    Object.fromEntries(names.map((name) => [name, () => [renderIntro?.(name), renderCodeBlock(buildCode(name))]])),
  );
  const refresh = () => view.selectTab(view.getSelectedTab());
  view.list.hidden = names.length === 1;
  const footer = h(
    'footer',
    {},
    ['password', 'token'].includes(gateway.credentials.kind) && secretsCheckbox.element,
    renderCopyButton('code', () => buildCode(view.getSelectedTab())),
  );
  return { element: renderCard(title, [view.list], view.panel, footer), refresh };
}
