import { h, renderIcon } from '../lib/dom.js';

const STORAGE_KEY = 'pgspindle-theme';

export function restoreTheme() {
  try {
    document.documentElement.dataset.theme = localStorage.getItem(STORAGE_KEY) ?? '';
  } catch {
    // localStorage is disabled, so the system's theme applies.
  }
}

/** @param {string} theme '' follows the system */
function setTheme(theme) {
  document.documentElement.dataset.theme = theme;
  try {
    if (theme) localStorage.setItem(STORAGE_KEY, theme);
    else localStorage.removeItem(STORAGE_KEY);
  } catch {
    // localStorage is disabled, so the theme lasts until the next reload.
  }
}

export function renderThemeButton() {
  const onclick = () => {
    const system = matchMedia('(prefers-color-scheme: dark)').matches ? 'dark' : 'light';
    const next = (document.documentElement.dataset.theme || system) === 'dark' ? 'light' : 'dark';
    // Switching back to the system's theme means following the system again.
    setTheme(next === system ? '' : next);
  };
  const label = 'Switch between light and dark';
  return h(
    'button',
    { type: 'button', class: 'borderless', title: label, 'aria-label': label, onclick },
    renderIcon('theme'),
  );
}
