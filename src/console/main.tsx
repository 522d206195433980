import { render } from 'preact';
import { App } from './app.tsx';
import { escapeAllText } from './printable-text.ts';

escapeAllText();
const root = document.body.appendChild(document.createElement('div'));
render(<App />, root);
