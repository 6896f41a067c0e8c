import { setChildren, h, renderIcon, saveFile } from '../lib/dom.js';
import { formatCount, formatDuration, formatByteSize } from '../lib/format.js';
import { GatewayError } from '../lib/gateway.js';
import { formatJson, isObject, tryParseJson } from '../lib/json.js';
import { renderCodeBlock } from './code.js';
import { renderBadge, renderCard, renderCopyButton, renderStreamState, createTabs } from './controls.js';
import { renderError } from './error.js';
import { isTabular, renderTable, renderTree } from './json-viewer.js';

/** @import { CallOutcome } from '../lib/call-request.js' */
/** @import { Child } from '../lib/dom.js' */

/** @param {Response} response */
function getFileName(response) {
  const disposition = response.headers.get('Content-Disposition') ?? '';
  return decodeURIComponent(/filename\*=UTF-8''([^;]+)$/i.exec(disposition)?.[1] ?? 'download');
}

/** @param {Response} response */
function formatPostgresTime(response) {
  const milliseconds = /\bpostgres;dur=([\d.]+)/.exec(response.headers.get('Server-Timing') ?? '')?.[1];
  if (!milliseconds) return undefined;
  return `PostgreSQL ${Number(milliseconds) < 10 ? `${milliseconds} ms` : formatDuration(Number(milliseconds))}`;
}

/** @type {(result: unknown) => string | false} */
const formatItemCount = (result) => Array.isArray(result) && formatCount(result.length, 'item');

/** @type {(color: string, title: string, text: string) => HTMLElement} */
const renderNotice = (color, title, text) =>
  h('div', { class: `notice ${color}`, role: 'alert' }, h('strong', {}, title), h('p', {}, text));

/** @type {(file: Blob, name: string) => HTMLElement} */
function renderFile(file, name) {
  const onclick = () => saveFile(file, name);
  return h(
    'div',
    { class: 'row' },
    h('div', {}, h('strong', {}, name), h('p', { class: 'help' }, file.type)),
    h('button', { type: 'button', onclick }, renderIcon('download'), 'Save again'),
  );
}

/** The card that shows a call's status and its result or error. */
export function createResponseCard() {
  const statusBar = h('div', { class: 'status-bar', role: 'status' });
  const content = h('div', { class: 'response' });
  const element = renderCard('Response', [statusBar], content);

  /** @type {(badge: Child, ...metrics: (string | false | undefined)[]) => void} */
  const showStatus = (badge, ...metrics) => {
    setChildren(
      statusBar,
      badge,
      metrics.map((metric) => metric && h('span', {}, metric)),
    );
  };

  /** @type {(result: unknown, text: string, initialTab?: string) => {elements: Child[], getSelectedTab(): string}} */
  const createResultView = (result, text, initialTab) => {
    const tabs = {
      ...(isTabular(result) && { Table: () => renderTable(result) }),
      // `result` is undefined if `text` is nested too deeply to parse.
      ...(result !== undefined && { Tree: () => renderTree(result) }),
      Raw: () => renderCodeBlock(text),
    };
    const { list, panel, getSelectedTab } = createTabs('Result', tabs, initialTab);
    const copy = renderCopyButton('result', () => (getSelectedTab() === 'Raw' ? text : formatJson(result)));
    return { elements: [panel, h('footer', {}, list, copy)], getSelectedTab };
  };

  /** @type {(outcome: CallOutcome, isCancelled: boolean) => Child[]} */
  const renderFailure = ({ error, commit }, isCancelled) => {
    if (commit === 'confirmed' && error instanceof GatewayError) {
      const { result } = error.data;
      const text = 'The first reply was lost. The retry had the same idempotency key, so the function ran only once.';
      return [
        renderNotice('green', 'The call has committed', text),
        ...(result === undefined ? [] : createResultView(result, JSON.stringify(result)).elements),
      ];
    }
    if (commit === 'unknown') {
      const cause = isCancelled ? 'Cancel does not stop a write that has been sent.' : 'No reply has confirmed it.';
      const advice = 'Send it again unchanged to find out: it keeps its idempotency key, so it commits at most once.';
      return [
        renderNotice('amber', 'The call may have committed', `${cause} ${advice}`),
        error instanceof GatewayError && renderError(error),
      ];
    }
    return [isCancelled ? h('p', { class: 'empty' }, 'Cancelled.') : renderError(error)];
  };

  /**
   * Runs a call and shows its outcome.
   * @param {() => Promise<CallOutcome>} send
   * @param {{isFile: boolean, signal: AbortSignal}} options
   */
  const showCall = async (send, { isFile, signal }) => {
    const start = performance.now();
    // Keep the previous result, dimmed, to avoid a layout shift during a short call.
    content.ariaBusy = 'true';
    showStatus(renderBadge('Running'));
    const outcome = await send();
    const elapsedTime = formatDuration(performance.now() - start);
    const { response, body, commit } = outcome;
    let result;
    if (!response || !body) {
      setChildren(content, renderFailure(outcome, signal.aborted));
    } else if (isFile) {
      setChildren(content, renderFile(body, getFileName(response)));
      saveFile(body, getFileName(response));
    } else {
      const text = await body.text();
      result = tryParseJson(text)?.result;
      setChildren(content, createResultView(result, text).elements);
    }
    if (commit === 'confirmed') showStatus(renderBadge('Committed', 'green'), elapsedTime);
    else if (!response) showStatus(commit && renderBadge('Outcome unknown', 'amber'));
    else {
      const badge = renderBadge(`HTTP ${response.status}`, response.ok ? 'green' : 'red');
      showStatus(
        badge,
        elapsedTime,
        formatPostgresTime(response),
        body && formatByteSize(body.size),
        formatItemCount(result),
      );
    }
    content.ariaBusy = 'false';
    element.scrollIntoView({ block: 'nearest' });
  };

  /** Returns the handlers that show a live query's state and its latest reply. */
  const showLiveQuery = () => {
    /** @type {ReturnType<typeof createResultView> | undefined} */
    let view;
    /** @type {(string | false)[]} */
    let metrics = [];
    const reasonText = h('p', { class: 'note', hidden: true });
    /** @type {(state: Parameters<typeof renderStreamState>[0], reason?: string) => void} */
    const onStateChange = (state, reason = '') => {
      showStatus(renderStreamState(state), ...metrics);
      reasonText.textContent = reason;
      reasonText.hidden = !reason;
    };
    /** @param {string} text */
    const onEvent = (text) => {
      const { result, error } = tryParseJson(text) ?? {};
      const scrollTop = content.querySelector('.table, .tree, .code')?.scrollTop;
      // Table is the default when it exists, so only another choice is carried over.
      const keptTab =
        content.querySelector('[role=tab][aria-selected=true]:not(:first-child)') && view?.getSelectedTab();
      view = isObject(error) ? undefined : createResultView(result, text, keptTab ?? undefined);
      setChildren(content, reasonText, view?.elements ?? renderError(new GatewayError(new Response(), text)));
      content.querySelector('.table, .tree, .code')?.scrollTo({ top: scrollTop });
      metrics = [`Updated ${new Date().toLocaleTimeString('en-GB')}`, formatItemCount(result)];
      onStateChange('Live');
    };
    /** @param {unknown} error */
    const onError = (error) => setChildren(content, renderError(error));
    setChildren(content, reasonText, h('p', { class: 'empty' }, 'No result yet.'));
    onStateChange('Connecting');
    element.scrollIntoView({ block: 'nearest' });
    return { onStateChange, onEvent, onError };
  };

  const shortcut = [h('kbd', {}, 'Ctrl'), ' ', h('kbd', {}, 'Enter')];
  setChildren(content, h('p', { class: 'empty' }, 'Send the call to see its response. ', shortcut));
  return { element, showCall, showLiveQuery };
}
