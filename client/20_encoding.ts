/** Locates the SQL `bigint` and `numeric` values in a JSON value. An array has the layout of its elements. */
type NumberLayout = 'bigint' | 'numeric' | ReadonlyMap<string, NumberLayout> | undefined;

interface Signature {
  /** Absent for a function whose only input is one jsonb. */
  isTyped?: true;
  params?: NumberLayout;
  result?: NumberLayout;
  /** The arguments of type json or jsonb. */
  jsonNames?: readonly string[];
  /** The arguments of type json[] or jsonb[]. */
  jsonArrayNames?: readonly string[];
  /** The arguments of type pgarachne.upload or pgarachne.upload[]. */
  fileNames?: readonly string[];
  /** For an overload: its argument names, and those without a default. */
  names?: readonly string[];
  required?: readonly string[];
}

/** Selects an overload as the gateway does, by the names in `params`. */
function findSignature(method: string, params: unknown): Signature | undefined {
  return SIGNATURES.get(method)?.find(({ names, required = [] }) => {
    if (names === undefined) return true;
    const given = Object.entries(params ?? {}).flatMap(([name, value]) => (value === undefined ? [] : [name]));
    return given.every((name) => names.includes(name)) && required.every((name) => given.includes(name));
  });
}

/** Copies a JSON value, with `convert` applied to each value that is not an array or an object. */
function mapScalars(
  value: unknown,
  layout: NumberLayout,
  convert: (scalar: unknown, layout: NumberLayout) => unknown,
): unknown {
  if (Array.isArray(value)) return value.map((element) => mapScalars(element, layout, convert));
  if (typeof value !== 'object' || value === null) return convert(value, layout);
  if (typeof (value as { toJSON?: unknown }).toJSON === 'function') return value;
  const layouts = typeof layout === 'object' ? layout : undefined;
  return Object.fromEntries(
    Object.entries(value).map(([name, member]) => [name, mapScalars(member, layouts?.get(name), convert)]),
  );
}

/** Throws a RangeError for a number that may have been rounded already. */
function encodeParams(method: string, params: unknown, signature: Signature | undefined): unknown {
  if (!signature?.isTyped) return params;
  return mapScalars(params, signature.params, (value, layout) => {
    if (typeof value !== 'number') return value;
    if (typeof layout === 'string' && Number.isInteger(value) && !Number.isSafeInteger(value)) {
      const expectedType = layout === 'bigint' ? 'bigint' : 'string';
      throw new RangeError(`${method}: ${value} in params is not a safe integer; pass it as a ${expectedType}`);
    }
    // JSON.stringify would turn NaN and the infinities into null.
    return Number.isFinite(value) ? value : String(value);
  });
}

/** The fields of a query string or a form for `params`. Throws a TypeError for a value that has no text form. */
function encodeTextParams(method: string, params: unknown): [name: string, text: string][] {
  const signature = findSignature(method, params);
  const formatValue = (name: string, value: unknown): [string, string] => {
    if (value === null) throw new TypeError(`${method}: ${name} is null, which a URL or a form cannot express`);
    if (signature?.jsonArrayNames?.includes(name)) return [name, stringifyJson(value)];
    const json = typeof value === 'object' ? stringifyJson(value) : undefined;
    // A Date, for example, is a JSON string.
    return [name, json?.startsWith('"') ? (JSON.parse(json) as string) : (json ?? String(value))];
  };
  return Object.entries(encodeParams(method, params, signature) ?? {}).flatMap(([name, value]): [string, string][] => {
    if (value === undefined) return [];
    if (signature?.jsonNames?.includes(name)) return [[name, stringifyJson(value)]];
    if (!Array.isArray(value)) return [formatValue(name, value)];
    const fields = value.map((element) => formatValue(name, element));
    // One empty field is the empty array.
    if (signature?.isTyped && fields.length === 1 && fields[0]?.[1] === '')
      throw new TypeError(`${method}: ${name} is [""], which a URL or a form cannot express`);
    return fields.length === 0 ? [[name, '']] : fields;
  });
}

// JSON.parse and JSON.stringify handle only doubles, so other numbers pass through them as strings with this prefix.
const NUMBER_MARKER = `number-${Math.random().toString(36).slice(2)}:`;
const INTEGER_PATTERN = /^-?\d+$/;

/** Returns the index after the closing quote. A regular expression would overflow its stack on millions of escapes. */
function findStringEnd(text: string, contentIndex: number): number {
  for (let index = text.indexOf('"', contentIndex); index >= 0; index = text.indexOf('"', index + 1)) {
    let backslashCount = 0;
    while (text[index - 1 - backslashCount] === '\\') backslashCount++;
    if (backslashCount % 2 === 0) return index + 1;
  }
  return text.length;
}

/** Parses JSON. A number that a double would change becomes a marked string, for `decodeNumbers`. */
function parseMarkedJson(text: string): unknown {
  const tokenPattern = /"|-?\d[\d.eE+-]*/g;
  let marked = '';
  let copiedLength = 0;
  for (let match = tokenPattern.exec(text); match; match = tokenPattern.exec(text)) {
    const token = match[0];
    if (token === '"') {
      tokenPattern.lastIndex = findStringEnd(text, tokenPattern.lastIndex);
    } else if (token.length >= 16 || String(Number(token)) !== token) {
      marked += `${text.slice(copiedLength, match.index)}"${NUMBER_MARKER}${token}"`;
      copiedLength = tokenPattern.lastIndex;
    }
  }
  return JSON.parse(marked + text.slice(copiedLength));
}

/** Without a layout, an integer beyond 2^53 becomes a bigint, and any other number a double. */
function decodeNumbers(marked: unknown, rootLayout?: NumberLayout): unknown {
  return mapScalars(marked, rootLayout, (value, layout) => {
    const isMarked = typeof value === 'string' && value.startsWith(NUMBER_MARKER);
    if (!isMarked && typeof value !== 'number') return value;
    const text = isMarked ? value.slice(NUMBER_MARKER.length) : String(value);
    const isInteger = INTEGER_PATTERN.test(text);
    if (layout === 'bigint' && isInteger) return BigInt(text);
    if (typeof layout === 'string') return text;
    return isInteger && !Number.isSafeInteger(Number(text)) ? BigInt(text) : Number(text);
  });
}

function parseJson(text: string): unknown {
  return /\d{16}/.test(text) ? decodeNumbers(parseMarkedJson(text)) : JSON.parse(text);
}

function stringifyJson(body: unknown): string {
  const marked = JSON.stringify(body, (_, value: unknown) =>
    typeof value === 'bigint' ? NUMBER_MARKER + value : value,
  );
  return marked.replace(new RegExp(`"${NUMBER_MARKER}(-?\\d+)"`, 'g'), '$1');
}

/** Parses one reply or a batch of them. `resultLayouts` is indexed by request id. */
function parseReplies(text: string, resultLayouts: readonly NumberLayout[]): unknown {
  if (!resultLayouts.some(Boolean)) return parseJson(text);
  const decodeReply = (reply: WireReply | null) => {
    const result = resultLayouts[Number(reply?.id)];
    // The error for a repeated idempotency key contains the first result.
    const error = new Map([['data', new Map([['result', result]])]]);
    return decodeNumbers(reply, new Map(Object.entries({ result, error })));
  };
  const replies = parseMarkedJson(text);
  return Array.isArray(replies) ? replies.map(decodeReply) : decodeReply(replies as WireReply | null);
}

/** Throws unless the reply is JSON with a 2xx status. */
async function readReply(response: Response, resultLayouts: readonly NumberLayout[] = []): Promise<unknown> {
  const isJson = response.headers.get('content-type')?.startsWith('application/json');
  const text = await response.text();
  const reply = isJson ? (parseReplies(text, resultLayouts) as WireReply | null) : null;
  if (!response.ok || reply === null) throw new RpcError(response.status, reply?.error);
  return reply;
}

function prepareCall(call: { method: string; params?: unknown; idempotencyKey?: string | undefined }, id: number) {
  const signature = findSignature(call.method, call.params);
  const request = { ...call, params: encodeParams(call.method, call.params, signature), jsonrpc: '2.0', id };
  return { request, resultLayout: signature?.result };
}

function toOutcome(reply: WireReply | undefined): Outcome<unknown> {
  return reply && 'result' in reply
    ? { ok: true, result: reply.result }
    : { ok: false, error: new RpcError(200, reply?.error) };
}
