export interface StreamOptions {
  /** Ends the stream, like `close`. */
  signal?: AbortSignal | undefined;
  /** Reconnects after this many milliseconds without data. It must exceed SSE_HEARTBEAT. The default is 60,000. */
  idleTimeout?: number | undefined;
}

/** One server-sent event or comment. */
interface StreamFrame {
  id: string | undefined;
  event: string | undefined;
  data: string | undefined;
  /** The first frame of a connection other than the first. */
  isAfterReconnect: boolean;
}

interface EventStream {
  /** Ends only when the stream is closed. Leaving a loop over it closes the stream. */
  frames: AsyncGenerator<StreamFrame>;
  close(): void;
}

/**
 * Calls `connect`, and calls it again, with exponential backoff, whenever its stream ends or goes silent. The first
 * attempt rejects on any error. A later one throws from `frames` only for a 4xx status other than 429.
 */
async function openEventStream(
  connect: (signal: AbortSignal) => Promise<Response>,
  { signal: callerSignal, idleTimeout = 60_000 }: StreamOptions = {},
): Promise<EventStream> {
  const controller = new AbortController();
  const signal = callerSignal ? AbortSignal.any([callerSignal, controller.signal]) : controller.signal;
  let connection: AbortController;

  /** The timer runs only while the client waits for the gateway, not while the application handles a frame. */
  async function withIdleTimeout<T>(operation: Promise<T>): Promise<T> {
    const timer = setTimeout(() => connection.abort(), idleTimeout);
    return operation.finally(() => clearTimeout(timer));
  }

  async function openConnection(): Promise<Response> {
    connection = new AbortController();
    const response = await withIdleTimeout(connect(AbortSignal.any([signal, connection.signal])));
    if (!response.ok) await withIdleTimeout(readReply(response));
    return response;
  }

  /** Ends when the connection does, for whatever reason, and drops an incomplete last frame. */
  async function* readConnection(response: Response | undefined): AsyncGenerator<string> {
    const reader = response?.body?.pipeThrough(new TextDecoderStream()).getReader();
    for (let buffer = ''; reader;) {
      const chunk = await withIdleTimeout(reader.read()).catch(() => undefined);
      if (chunk?.value === undefined) return;
      buffer += chunk.value;
      // Otherwise a large frame would be scanned again for each chunk.
      if (!chunk.value.includes('\n')) continue;
      const texts = buffer.split('\n\n');
      buffer = texts.pop() ?? '';
      yield* texts;
    }
  }

  async function* readFrames(response: Response | undefined): AsyncGenerator<StreamFrame> {
    try {
      for (let retryCount = 0, isAfterReconnect = false; ; isAfterReconnect = true) {
        for await (const text of readConnection(response)) {
          if (signal.aborted) return;
          const lines = text.split('\n');
          const getField = (name: string) => lines.find((line) => line.startsWith(`${name}: `))?.slice(name.length + 2);
          yield { id: getField('id'), event: getField('event'), data: getField('data'), isAfterReconnect };
          isAfterReconnect = false;
          retryCount = 0;
        }
        await sleep(Math.min(500 * 2 ** retryCount++, 30_000) * (0.5 + Math.random() / 2), signal);
        if (signal.aborted) return;
        response = await openConnection().catch((error: unknown) => {
          if (error instanceof RpcError && error.status < 500 && error.status !== 429) throw error;
          return undefined;
        });
      }
    } finally {
      controller.abort();
    }
  }

  return { frames: readFrames(await openConnection()), close: () => controller.abort() };
}
