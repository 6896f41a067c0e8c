import { setChildren, h, renderIcon } from '../lib/dom.js';
import { subscribeToEvents } from '../lib/event-stream.js';
import { formatCount, truncateText } from '../lib/format.js';
import { toDisplayText, isObject, tryParseJson } from '../lib/json.js';
import { buildCurlCommand } from '../lib/snippets.js';
import { createChannelList } from '../components/channel-list.js';
import { highlightSyntax, createSnippetCard } from '../components/code.js';
import {
  createCheckbox,
  renderBadge,
  renderCard,
  renderField,
  renderInlineCode,
  renderPage,
  renderStreamState,
  renderTextInput,
} from '../components/controls.js';
import { renderError } from '../components/error.js';

/** @import { Gateway } from '../lib/gateway.js' */

const MAX_SHOWN_EVENTS = 500;
const MAX_EVENT_CHARACTERS = 10_000;

/** The latest events, newest first. Renders once per animation frame, at most MAX_SHOWN_EVENTS entries. */
function createEventLog() {
  const list = h('ol', { class: 'events', 'aria-label': 'Received events' });
  const total = h('span');
  let receivedCount = 0;
  /** @type {{time: Date, json?: string}[]} an entry without JSON is a gap */
  let pendingEntries = [];

  /** @type {(entry: typeof pendingEntries[number]) => HTMLElement} */
  const renderEntry = ({ time, json }) => {
    const timestamp = h('time', {}, time.toLocaleTimeString('en-GB'));
    if (!json) return h('li', {}, timestamp, renderBadge('gap', 'red'), 'Some events were missed while reconnecting.');
    // An event that is nested too deeply to parse is shown as text.
    const { channel = 'raw', data } = tryParseJson(json) ?? { data: json };
    const text = truncateText(toDisplayText(data), MAX_EVENT_CHARACTERS);
    return h(
      'li',
      {},
      timestamp,
      renderBadge(channel, 'blue'),
      h('pre', {}, isObject(data) ? highlightSyntax(text) : text),
    );
  };
  const flushEntries = () => {
    list.prepend(...pendingEntries.map(renderEntry).reverse());
    pendingEntries = [];
    while (list.childElementCount > MAX_SHOWN_EVENTS) list.lastElementChild?.remove();
    const totalText = formatCount(receivedCount, 'event');
    total.textContent = receivedCount > MAX_SHOWN_EVENTS ? `The last ${MAX_SHOWN_EVENTS} of ${totalText}` : totalText;
  };
  const clear = () => {
    receivedCount = 0;
    pendingEntries = [];
    setChildren(list);
    flushEntries();
  };
  /** @param {string} [json] */
  const add = (json) => {
    if (json) receivedCount += 1;
    if (pendingEntries.length === 0) requestAnimationFrame(flushEntries);
    if (pendingEntries.push({ time: new Date(), json }) > MAX_SHOWN_EVENTS) pendingEntries.shift();
  };

  flushEntries();
  const hint = h(
    'p',
    { class: 'empty' },
    renderInlineCode(
      'Nothing yet. Each `NOTIFY` on these channels, or each durable event, appears here as it commits.',
    ),
  );
  const toolbar = h(
    'div',
    { class: 'status-bar' },
    total,
    h('button', { type: 'button', class: 'borderless', onclick: clear }, 'Clear'),
  );
  return { element: renderCard('Received', [toolbar], list, hint), add };
}

/**
 * @param {Gateway} gateway
 * @param {AbortSignal} unmountSignal
 * @param {() => void} onEvent
 */
export function createEventsView(gateway, unmountSignal, onEvent) {
  const channels = renderTextInput({ required: true, placeholder: 'orders, tenant_42' });
  const channelList = createChannelList(gateway, channels);
  const durable = createCheckbox('Durable events');
  const getStreamPath = () =>
    `sse?channels=${encodeURIComponent(channels.value.trim())}${durable.input.checked ? '&durable=true' : ''}`;
  const code = createSnippetCard('From a terminal', gateway, {
    curl: (caller) => buildCurlCommand(caller, getStreamPath(), ['--no-buffer']),
  });
  const log = createEventLog();
  const status = h('div', { role: 'status' });
  const toggle = h('button', { class: 'primary' });
  const errorContainer = h('div');
  /** @type {AbortController | undefined} */
  let streamController;

  /** @type {(state: Parameters<typeof renderStreamState>[0], reason?: string) => void} */
  const showState = (state, reason) => {
    const stopped = state === 'Stopped';
    setChildren(status, renderStreamState(state));
    setChildren(errorContainer, reason && h('p', { class: 'notice amber' }, reason));
    setChildren(toggle, renderIcon(stopped ? 'play' : 'stop'), stopped ? 'Listen' : 'Stop');
    channels.readOnly = !stopped;
    durable.input.disabled = !stopped;
  };
  const stop = () => {
    streamController?.abort();
    streamController = undefined;
    showState('Stopped');
  };
  const listen = async () => {
    streamController = new AbortController();
    const signal = AbortSignal.any([streamController.signal, unmountSignal]);
    showState('Connecting');
    const handleEvent = (/** @type {string} */ json) => {
      log.add(json);
      onEvent();
    };
    try {
      await subscribeToEvents(
        gateway,
        { path: getStreamPath(), signal },
        {
          onStateChange: showState,
          onEvent: handleEvent,
          onGap: log.add,
        },
      );
    } catch (error) {
      stop();
      setChildren(errorContainer, renderError(error));
    }
  };
  /** @param {SubmitEvent} event */
  const onsubmit = (event) => {
    event.preventDefault();
    return streamController ? stop() : listen();
  };

  showState('Stopped');
  const controls = h('div', { class: 'row' }, renderField('Channels, separated by commas', channels), toggle);
  const durableHelp = h('span', { class: 'help' }, renderInlineCode('From `pgarachne.publish_event`, not `NOTIFY`'));
  const footer = h('footer', {}, durable.element, durableHelp);
  const card = renderCard('Stream', [status], controls, channelList.element, errorContainer, footer);
  const form = h('form', { onsubmit, oninput: code.refresh }, card);
  const element = renderPage('Events', 'Watch channels live.', form, log.element, code.element);
  return { element, reloadChannels: channelList.reload };
}
