const API = '/db/my_database';
const RECONNECT_DELAY_MS = 2000;

const getElement = (id) => document.getElementById(id);

// The gateway. The browser adds the session cookie to each request. ---------------------------------------------------

async function post(path, body, options) {
  const encodedBody = body instanceof FormData ? body : JSON.stringify(body);
  const response = await fetch(`${API}/${path}`, { method: 'POST', body: encodedBody, ...options });
  if (response.ok) return response;
  const { error } = await response.json();
  throw new Error(error.message ?? error);
}

const makeCall = (name, params) => ({ jsonrpc: '2.0', id: name, method: `corkboard.${name}`, params });
const callMethod = async (name, params, options) =>
  (await (await post('jsonrpc', makeCall(name, params), options)).json()).result;

/** Passes each method's result to its handler, now and after each change, until the stream ends or a call fails. */
async function watchMethods(handlers) {
  const calls = Object.keys(handlers).map((name) => makeCall(name));
  const reader = (await post('live', calls)).body.pipeThrough(new TextDecoderStream()).getReader();
  for (let chunk, partialFrame = ''; !(chunk = await reader.read()).done;) {
    const frames = (partialFrame + chunk.value).split('\n\n');
    partialFrame = frames.pop();
    for (const frame of frames.filter((frame) => frame.startsWith('data:'))) {
      const { id, result, error } = JSON.parse(frame.slice('data:'.length));
      if (error) return reader.cancel();
      handlers[id](result);
    }
  }
}

// The page ------------------------------------------------------------------------------------------------------------

const withErrorDisplay = (action) => (event) => {
  getElement('error').textContent = '';
  action(event).catch((error) => (getElement('error').textContent = error.message));
};

/** String children become text nodes, and are never parsed as HTML. */
function createElement(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter(Boolean));
  return node;
}

const renderButton = (text, ariaLabel, action) =>
  createElement('button', { ariaLabel, onclick: withErrorDisplay(action) }, text);

function renderNote({ id, text, author, has_photo: hasPhoto }) {
  const photo = hasPhoto && createElement('img', { src: `${API}/file/corkboard.get_photo?id=${id}`, alt: text });
  const sharePhoto = async ({ target }) => {
    const href = `${API}/link/${await callMethod('add_photo_link', { id })}`;
    target.replaceWith(createElement('a', { href }, 'Public link'));
  };
  return createElement(
    'li',
    { id },
    createElement('p', {}, photo, text),
    createElement('small', {}, author),
    hasPhoto && renderButton('Share', `Share ${text}`, sharePhoto),
    renderButton('×', `Remove ${text}`, () => callMethod('remove_note', { id })),
  );
}

/** A note never changes, so its element is reused, which keeps its public link and its loaded photo. */
function showNotes(notes) {
  getElement('notes').replaceChildren(...notes.map((note) => getElement(note.id) ?? renderNote(note)));
  getElement('reconnecting').hidden = true;
}

function renderMember({ name, owner }, claims) {
  const button = renderButton('×', `Remove ${name}`, () => callMethod('remove_member', { name }));
  return createElement('li', {}, name === claims.name ? `${name} (you)` : name, claims.owner && !owner && button);
}

/** Shows the live board, and reconnects until the session has ended. Then shows the sign-in form. */
async function showPage() {
  try {
    const session = await fetch(`${API}/session`);
    const isSignedOut = session.status === 401;
    if (!session.ok && !isSignedOut) throw new Error(`GET session returned HTTP ${session.status}`);
    getElement('sign-in').hidden = !isSignedOut;
    getElement('board').hidden = isSignedOut;
    if (isSignedOut) {
      getElement('reconnecting').hidden = true;
      return;
    }
    const { claims } = await session.json();
    getElement('add-member').hidden = !claims.owner;
    await watchMethods({
      list_notes: showNotes,
      list_members: (rows) => getElement('members').replaceChildren(...rows.map((row) => renderMember(row, claims))),
    });
  } catch (error) {
    console.warn(error);
  }
  getElement('reconnecting').hidden = false;
  setTimeout(showPage, RECONNECT_DELAY_MS);
}

function onSubmit(id, action) {
  getElement(id).onsubmit = withErrorDisplay(async (event) => {
    event.preventDefault();
    // A double click must not send the call twice.
    event.submitter.disabled = true;
    try {
      await action(Object.fromEntries(new FormData(event.target)), event);
      event.target.reset();
    } finally {
      event.submitter.disabled = false;
    }
  });
}

onSubmit('sign-in', async ({ team, name, password }, { submitter }) => {
  // Only a visitor may sign up, so this omits any cookie.
  if (submitter.value === 'sign-up') await callMethod('sign_up', { team, name, password }, { credentials: 'omit' });
  await post('session', { username: `${name}@${team}`, password });
  location.reload();
});
onSubmit('add-note', ({ text, photo }, { target }) =>
  photo.name ? post('upload/corkboard.add_photo', new FormData(target)) : callMethod('add_note', { text }),
);
onSubmit('add-member', (fields) => callMethod('add_member', fields));
getElement('sign-out').onclick = withErrorDisplay(async () => {
  await fetch(`${API}/session`, { method: 'DELETE' });
  location.reload();
});

showPage();
