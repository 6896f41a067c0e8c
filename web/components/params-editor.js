import { h } from '../lib/dom.js';
import { isObject, formatJson, parseJson, tryParseJson } from '../lib/json.js';
import { findInputError, getSchemaProperties, resolveSchema } from '../lib/schema.js';
import { openSavedParams } from '../lib/tab-storage.js';
import { createTabs } from './controls.js';
import { renderSchemaForm } from './schema-form.js';

/** @import { Method } from '../lib/gateway.js' */

/** The editor of a function without arguments. */
function createEmptyParamsEditor() {
  return {
    list: undefined,
    panel: h('p', { class: 'fields help' }, 'This function takes no arguments.'),
    selectTab: () => {},
    getValidText: () => '{}',
    getFiles: () => [],
  };
}

/**
 * A call's params, as a form or as JSON. Both tabs edit the same JSON text, which survives a reload.
 * @param {string} database
 * @param {Method} method
 */
export function createParamsEditor(database, method) {
  if (method.arguments?.length === 0) return createEmptyParamsEditor();
  const root = method.parameters;
  const schema = resolveSchema(root, root);
  const savedParams = openSavedParams(database, method.method);
  /** @type {Map<string, File[]> | undefined} */
  const files = method.kind === 'upload' ? new Map() : undefined;
  const getText = () => savedParams.load()?.trim() || '{}';

  const getError = () => {
    try {
      return findInputError(schema, parseJson(getText()), root);
    } catch (error) {
      return /** @type {SyntaxError} */ (error).message;
    }
  };

  const renderForm = () => {
    const params = tryParseJson(getText());
    if (!isObject(params)) return h('p', { class: 'empty' }, 'The form needs a JSON object. See the JSON tab.');
    return renderSchemaForm(root, { params, files }, (changed) => savedParams.save(formatJson(changed)));
  };

  const renderJsonEditor = () => {
    const textarea = h('textarea', { class: 'editor', 'aria-label': 'Params as JSON', spellcheck: 'false', rows: '6' });
    const errorMessage = h('p', { class: 'validation-error', role: 'status' });
    const showError = () => {
      errorMessage.textContent = getError();
      textarea.setCustomValidity(errorMessage.textContent);
    };
    textarea.value = getText();
    // Put the cursor inside the braces.
    textarea.setSelectionRange(1, 1);
    textarea.addEventListener('input', () => {
      savedParams.save(textarea.value);
      showError();
    });
    showError();
    return [textarea, errorMessage];
  };

  const hasFields = getSchemaProperties(schema, root).length > 0;
  const view = createTabs('Params', { ...(hasFields && { Form: renderForm }), JSON: renderJsonEditor });
  return {
    ...view,
    /** The params as JSON; undefined while they are invalid. */
    getValidText: () => (getError() ? undefined : getText()),
    /** @returns {[string, File][]} */
    getFiles: () =>
      [...(files ?? [])].flatMap(([name, selection]) =>
        selection.map((file) => /** @type {[string, File]} */ ([name, file])),
      ),
  };
}
