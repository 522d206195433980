// For the build: what the console needs beside its script.
import { readFileSync } from 'node:fs';

const read = (path: string): string => readFileSync(path, 'utf8');
const STYLES = ['base', 'frame', 'table', 'picture', 'pages'].map((name) => `src/console/styles/${name}.css`);

export const BUNDLED = ['preact', 'uplot'];

export function consoleFiles(): Record<string, string> {
  return {
    'index.html': read('src/console/index.html'),
    'icon.svg': read('src/console/icon.svg'),
    'app.css': ['node_modules/uplot/dist/uPlot.min.css', ...STYLES].map(read).join('\n'),
    'LICENSES.txt': BUNDLED.map((name) => `${name}, in app.js\n\n${read(`node_modules/${name}/LICENSE`)}`).join('\n\n'),
  };
}
