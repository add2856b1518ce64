// Runs before `npm start` and the tests, so it may use nothing but Node itself.
import { execFileSync } from 'node:child_process';
import { statSync } from 'node:fs';

function modifiedAt(path) {
  return statSync(path, { throwIfNoEntry: false })?.mtimeMs ?? 0;
}

if (modifiedAt('node_modules/.package-lock.json') < modifiedAt('package-lock.json')) {
  console.error('Installing npm packages');
  execFileSync('npm', ['ci', '--include=dev', '--ignore-scripts'], { stdio: 'inherit' });
}
await import('./build.js');
