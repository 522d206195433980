import { render } from 'preact';
import { App } from './app.tsx';

const root = document.body.appendChild(document.createElement('div'));
render(<App />, root);
