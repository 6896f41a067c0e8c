import { randomInt } from 'node:crypto';
import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import { join } from 'node:path';
import { makeTempDirectory, registerCleanup } from './cleanup.mjs';
import { runCommand } from './process.mjs';
import { waitUntil } from './wait.mjs';

export const LOOPBACK = '127.0.0.1';

/**
 * A port below the kernel's ephemeral range, so that no outgoing connection takes it while its server restarts. It is
 * reserved until this process exits, so no other call returns it before its server listens, even in another test file.
 */
export function findFreePort() {
  return waitUntil(
    async () => {
      const port = randomInt(10_000, 32_000);
      // Only one process can bind an abstract socket name, and the kernel releases it when that process exits.
      await once(createServer().listen(`\0pgspindle-test-port-${port}`).unref(), 'listening');
      const server = createServer().listen(port, LOOPBACK);
      await once(server, 'listening');
      await once(server.close(), 'close');
      return port;
    },
    { retryOn: { code: 'EADDRINUSE' } },
  );
}

/** A self-signed certificate for localhost and 127.0.0.1, as the paths `{cert, key}`. */
export async function makeSelfSignedCertificate(directory = makeTempDirectory()) {
  const files = { cert: join(directory, 'server.crt'), key: join(directory, 'server.key') };
  const opensslArgs = 'req -x509 -nodes -days 2 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -subj /CN=localhost';
  const subjectAltNames = `subjectAltName=DNS:localhost,IP:${LOOPBACK}`;
  await runCommand(
    'openssl',
    [...opensslArgs.split(' '), '-addext', subjectAltNames, '-out', files.cert, '-keyout', files.key],
    {
      check: true,
    },
  );
  return files;
}

/**
 * Opens a TCP connection for input that HTTP clients reject. Strings are Latin-1 in both directions: one byte per
 * character.
 */
export async function openRawSocket(port, options = {}) {
  const socket = connect({ port, host: LOOPBACK, noDelay: true, ...options });
  const unregisterCleanup = registerCleanup({ abort: () => socket.destroy() });
  const connection = {
    socket,
    received: '',
    isClosed: false,
    write: (data) => new Promise((resolve) => socket.write(data, 'latin1', resolve)),
    /** Waits until what was received matches, and returns all of it. */
    async readUntil(pattern) {
      await waitUntil(() => pattern.test(connection.received) || connection.isClosed, { interval: 5 });
      if (!pattern.test(connection.received))
        throw new Error(`Closed before ${pattern} matched:\n${connection.received}`);
      return connection.received;
    },
    /** Waits until the server closes, and returns all that was received. */
    async readToEnd() {
      await waitUntil(() => connection.isClosed, { interval: 5 });
      return connection.received;
    },
    close: () => socket.destroy(),
  };
  socket.setEncoding('latin1').on('data', (text) => (connection.received += text));
  socket.on('close', () => {
    connection.isClosed = true;
    unregisterCleanup();
  });
  await once(socket, 'connect');
  // A server may close with a TCP reset.
  socket.on('error', () => {});
  return connection;
}

/** Starts a TCP proxy to a loopback port, which counts traffic and injects network faults. */
export async function startRelay(targetPort) {
  const connections = new Set();
  const relay = {
    /** For new connections. */
    targetPort,
    /** `roundTrips` counts the client writes that follow server data, and the first write. */
    counts: { connections: 0, roundTrips: 0, bytesToServer: 0, bytesToClient: 0 },
    /** For new connections: 'pass', 'refuse' (closed at once) or 'blackhole' (accepted and never answered). */
    mode: 'pass',
    /**
     * Optional `(chunk, connection)` hooks, run before a chunk is forwarded. They may call `connection.disconnect()`
     * or `connection.blackhole()`.
     */
    onClientData: undefined,
    onServerData: undefined,
    get open() {
      return connections.size;
    },
    /** Closes every open connection. */
    disconnect: () => connections.forEach((connection) => connection.disconnect()),
    /** Drops all further data on the open connections, and does not propagate a close to the peer. */
    blackhole: () => connections.forEach((connection) => connection.blackhole()),
    close() {
      server.close();
      relay.disconnect();
    },
  };

  const server = createServer({ noDelay: true, allowHalfOpen: true }, (client) => {
    relay.counts.connections += 1;
    if (relay.mode === 'refuse') return void client.destroy();
    const upstream = connect({ port: relay.targetPort, host: LOOPBACK, noDelay: true, allowHalfOpen: true });
    let isForwarding = relay.mode === 'pass';
    let lastSender;
    const connection = {
      blackhole: () => (isForwarding = false),
      /** Sends `data` to the client in place of the server's, and closes the connection. */
      end(data) {
        isForwarding = false;
        upstream.destroy();
        client.end(data);
      },
      /** Stops reading from the client, whose writes then block. */
      stall() {
        isForwarding = false;
        client.pause();
      },
      disconnect() {
        isForwarding = false;
        client.destroy();
        upstream.destroy();
        connections.delete(connection);
      },
    };
    connections.add(connection);
    const forward = (from, to, hook, counter) => {
      from.on('data', (chunk) => {
        relay[hook]?.(chunk, connection);
        if (!isForwarding) return;
        if (from === client && lastSender !== client) relay.counts.roundTrips += 1;
        lastSender = from;
        relay.counts[counter] += chunk.length;
        if (!to.write(chunk)) from.pause();
      });
      to.on('drain', () => from.resume());
      from.on('end', () => isForwarding && to.end());
      from.on('error', () => isForwarding && connection.disconnect());
      from.on('close', () => to.destroyed && connections.delete(connection));
    };
    forward(client, upstream, 'onClientData', 'bytesToServer');
    forward(upstream, client, 'onServerData', 'bytesToClient');
  });
  await once(server.listen(0, LOOPBACK), 'listening');
  relay.port = server.address().port;
  registerCleanup({ abort: relay.close });
  return relay;
}
