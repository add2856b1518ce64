// Runs before `npm start` and the tests, so it may use nothing but Node itself.
import { execFileSync } from 'node:child_process';
import { statSync } from 'node:fs';

function modifiedAt(path) {
  return statSync(path, { throwIfNoEntry: false })?.mtimeMs ?? 0;
}

if (modifiedAt('node_modules/.package-lock.json') < modifiedAt('package-lock.json')) {
  console.error('Installing npm packages');
  // The only warnings are from ESLint's cache, which asks for Node 22 and which we do not use.
  execFileSync('npm', ['ci', '--include=dev', '--ignore-scripts', '--no-fund', '--loglevel=error'], {
    stdio: 'inherit',
  });
}
await import('./build.js');
