// Bundles the binary. A bundle pins every dependency, drops the unused parts of the
// Kubernetes and AWS clients, and lets each command load only its own chunks.
import { rm, writeFile } from 'node:fs/promises';
import { build } from 'esbuild';
import { thirdPartyNotices } from './notices.js';

// The container image gets no sandbox: it could not run there, and would only add code to scan for flaws.
const withoutSandbox = {
  name: 'without-sandbox',
  setup(bundler) {
    const contents =
      "throw new Error('the sandbox is not in the container image; run it from the npm package');";
    bundler.onResolve({ filter: /(^\.\/sandbox\.ts$|\/sandbox\/)/ }, () => ({
      path: 'sandbox',
      namespace: 'absent',
    }));
    bundler.onLoad({ filter: /^sandbox$/, namespace: 'absent' }, () => ({ contents }));
  },
};

await rm('dist', { recursive: true, force: true });
const { metafile } = await build({
  entryPoints: { autoprovision: 'src/cli/main.ts' },
  outdir: 'dist',
  bundle: true,
  splitting: true,
  format: 'esm',
  platform: 'node',
  target: 'node20.19',
  mainFields: ['module', 'main'],
  plugins: process.argv.includes('--image') ? [withoutSandbox] : [],
  metafile: true,
  logLevel: 'warning',
  // Bundled CommonJS packages still call require() for Node's own modules.
  banner: {
    js: "import { createRequire as bundleRequire } from 'node:module'; const require = bundleRequire(import.meta.url);",
  },
});
await writeFile('dist/THIRD-PARTY-NOTICES.txt', thirdPartyNotices(metafile));
