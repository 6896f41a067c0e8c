import { setChildren, h, renderIcon } from '../lib/dom.js';
import { formatCount } from '../lib/format.js';
import { renderTextInput } from './controls.js';

/** @import { Method } from '../lib/gateway.js' */

// layout.css reserves the height of this many links for each block.
const LINKS_PER_BLOCK = 20;

/** @param {Method} method */
export function getKindLabel(method) {
  if (method.kind === 'file') return { label: 'file', color: 'amber' };
  if (method.kind === 'upload') return { label: 'upload', color: 'blue' };
  return method.read_only ? { label: 'read', color: 'green' } : { label: 'write', color: 'blue' };
}

/** @param {Method} method */
function createEntry(method) {
  const { label, color } = getKindLabel(method);
  const summary = method.description?.split('\n', 1)[0];
  const link = h(
    'a',
    { href: `#${new URLSearchParams({ method: method.method })}`, tabindex: '-1', 'data-method': method.method },
    h('span', { class: 'name' }, method.name),
    h('span', { class: `kind ${color}` }, label),
    summary && h('span', { class: 'summary' }, summary),
  );
  const name = method.method.toLowerCase();
  return { method, link, name, text: `${name} ${method.description ?? ''}`.toLowerCase() };
}

/**
 * The browser styles and lays out a block only when it comes into view, so thousands of methods render quickly.
 * @param {HTMLElement[]} links
 */
function groupIntoBlocks(links) {
  const blocks = [];
  for (let start = 0; start < links.length; start += LINKS_PER_BLOCK) {
    const block = links.slice(start, start + LINKS_PER_BLOCK);
    blocks.push(h('div', { class: block.length === LINKS_PER_BLOCK && 'block' }, block));
  }
  return blocks;
}

/**
 * The searchable list of methods. It is a single tab stop (roving tabindex); the arrow keys move within it.
 * @param {() => unknown} onReload
 */
export function createMethodList(onReload) {
  /** @type {ReturnType<typeof createEntry>[]} */
  let entries = [];
  /** @type {HTMLElement | undefined} */
  let bestMatch;
  const search = renderTextInput({ type: 'search', placeholder: 'Search methods', 'aria-label': 'Search methods' });
  const groups = h('div', { class: 'groups' });
  const total = h('span', { role: 'status' });

  /** @param {HTMLElement | undefined} tabStop */
  const setTabStop = (tabStop) => {
    if (!tabStop) return;
    groups.querySelector('[tabindex="0"]')?.setAttribute('tabindex', '-1');
    tabStop.tabIndex = 0;
  };

  const applyFilter = () => {
    const query = search.value.trim().toLowerCase();
    const words = query.split(/\s+/);
    const matches = entries.filter(({ text }) => words.every((word) => text.includes(word)));
    bestMatch = (
      matches.find(({ method, name }) => name === query || method.name === query) ??
      matches.find(({ name }) => words.every((word) => name.includes(word))) ??
      matches[0]
    )?.link;
    groups.querySelector('[tabindex="0"]')?.setAttribute('tabindex', '-1');

    /** @type {Map<string, HTMLElement[]>} */
    const schemas = new Map();
    for (const { method, link } of matches) {
      if (!schemas.has(method.schema)) schemas.set(method.schema, []);
      schemas.get(method.schema)?.push(link);
    }
    const sections = [...schemas].map(([schema, links]) => {
      const heading = h('summary', { tabindex: '-1' }, h('span', {}, schema), h('small', {}, String(links.length)));
      return h('details', { open: true }, heading, groupIntoBlocks(links));
    });
    setChildren(groups, matches.length > 0 ? sections : h('p', { class: 'empty' }, 'No method matches.'));
    setTabStop(bestMatch);
    const totalText = formatCount(entries.length, 'method');
    total.textContent = query ? `${matches.length.toLocaleString('en')} of ${totalText}` : totalText;
  };

  /** @param {KeyboardEvent} event */
  const onkeydown = (event) => {
    if (event.target === search && event.key === 'Enter') {
      event.preventDefault();
      // Opening the method would move the focus to its form, where a second Ctrl+Enter sends the call.
      if (!event.ctrlKey && !event.metaKey) bestMatch?.click();
    }
    const step = { ArrowUp: -1, ArrowDown: 1 }[event.key];
    if (!step) return;
    event.preventDefault();
    const focusTargets = /** @type {HTMLElement[]} */ ([search, ...groups.querySelectorAll('summary, [open] a')]);
    const currentIndex = focusTargets.indexOf(/** @type {HTMLElement} */ (event.target));
    const next =
      currentIndex === 0 && step > 0
        ? (groups.querySelector('[open] a') ?? focusTargets[1])
        : focusTargets[currentIndex + step];
    /** @type {HTMLElement | undefined} */ (next)?.focus();
  };

  search.addEventListener('input', applyFilter);
  groups.addEventListener('focusin', ({ target }) => setTabStop(/** @type {HTMLElement} */ (target)));
  const reload = h(
    'button',
    { type: 'button', class: 'borderless', onclick: onReload },
    renderIcon('reload'),
    'Reload',
  );
  const element = h(
    'nav',
    { class: 'sidebar', 'aria-label': 'Methods' },
    h('div', { class: 'search', onkeydown }, renderIcon('search'), search, h('kbd', { 'aria-hidden': 'true' }, '/')),
    groups,
    h('footer', {}, total, reload),
  );
  groups.addEventListener('keydown', onkeydown);

  return {
    element,
    search,
    /** @param {Method[]} methods */
    show(methods) {
      // The gateway's own `capabilities` goes below the user's schemas.
      const getSortRank = (/** @type {Method} */ method) => Number(method.method === 'capabilities');
      entries = methods.toSorted((a, b) => getSortRank(a) - getSortRank(b)).map(createEntry);
      applyFilter();
    },
    /** @param {string | null} name */
    markCurrent(name) {
      for (const { method, link } of entries) {
        link.ariaCurrent = method.method === name ? 'page' : null;
        if (link.ariaCurrent) link.scrollIntoView({ block: 'nearest' });
      }
    },
  };
}
