type UploadResult<M extends keyof Uploads> = Uploads[M]['result'];

/** Encodes params as a form. Throws a TypeError for null, unless it is a file argument's. */
function encodeForm(method: string, params: object): FormData {
  const form = new FormData();
  const fileNames = findSignature(method, params)?.fileNames ?? [];
  const textParams = Object.entries(params).map(([name, value]): [string, unknown] => {
    const files = [value].flat().filter((element) => element instanceof Blob);
    for (const file of files) form.append(name, file);
    // The name stays among the params, because it selects the overload. '' is a file input that was left blank.
    return [name, files.length > 0 || (value === null && fileNames.includes(name)) ? '' : value];
  });
  const fields = encodeTextParams(method, Object.fromEntries(textParams)).filter(([name]) => !form.has(name));
  // FormData converts each line break of a string to CRLF, but leaves a Blob unchanged.
  for (const [name, text] of fields) form.append(name, /[\r\n]/.test(text) ? new Blob([text]) : text);
  return form;
}

class UploadMethods extends ClientBase {
  /** Calls a function that takes files. Resolves once the call has committed, or rejects with an RpcError. */
  async upload<M extends keyof Uploads>(
    method: M,
    ...rest: Arguments<Uploads[M]['params'], CallOptions>
  ): Promise<UploadResult<M>> {
    const [params = {}, { idempotencyKey, signal } = {}]: [unknown?, CallOptions?] = rest;
    const response = await this.transport.send(
      `upload/${encodeURIComponent(method)}`,
      { method: 'POST', body: encodeForm(method, params as object), signal: signal ?? null },
      idempotencyKey === undefined ? {} : { 'idempotency-key': idempotencyKey },
    );
    const reply = (await readReply(response, [findSignature(method, params)?.result])) as WireReply;
    return reply.result as UploadResult<M>;
  }
}

export interface Client extends UploadMethods {}
addClientMethods(UploadMethods);
