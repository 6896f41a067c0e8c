// Helpers for tests that use session cookies.
import assert from 'node:assert/strict';
import { createHash } from 'node:crypto';
import { getPassword } from './postgres.mjs';

/** The documented bound on a revocation, and a margin for timer resolution. A slow machine only lengthens the wait. */
export const REVOCATION_MS = 1050;

/** Returns the primary key of the cookie's row in pgarachne.sessions. */
export const getSessionId = (cookie) => createHash('sha256').update(cookie.split('=')[1]).digest('hex').slice(0, 32);

/** Returns the `name=value` pair that a response sets, for a Cookie header. */
export function getCookie(response) {
  assert.equal(response.status, 200, response.text);
  return response.headers['set-cookie'][0].split(';')[0];
}

export const requestSession = (app, username, { password = getPassword(username), ...options } = {}) =>
  app.request('session', { body: { username, password }, ...options });

/** Signs in with a password, and returns the value for a Cookie header. */
export const signIn = async (app, username = 'alice', options = {}) =>
  getCookie(await requestSession(app, username, options));

/** Request options for a request that has only `cookie` as its credentials. */
export const withCookie = (cookie, headers = {}) => ({ auth: null, headers: { cookie, ...headers } });

/** A DB_LOGIN_FUNCTION, auth.sign_in, whose users have the password `getPassword(username)` and run as alice. */
export const LOGIN_FUNCTION_SQL = `
  CREATE SCHEMA auth;
  CREATE TABLE auth.users (id serial, username text UNIQUE, claims jsonb NOT NULL DEFAULT '{}');
  INSERT INTO auth.users (username) VALUES ('ada'), ('grace');
  CREATE FUNCTION auth.sign_in(login jsonb) RETURNS jsonb LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog AS $$
    SELECT jsonb_build_object('db_role', 'alice', 'sub', id::text) || claims FROM auth.users
    WHERE username = login->>'username' AND (login->>'password' = username || '_password' OR login ? 'passkey') $$;
  GRANT USAGE ON SCHEMA auth TO pgarachne;`;
