// Bundles the binary. A bundle pins every dependency, drops the unused parts of the
// Kubernetes and AWS clients, and lets each command load only its own chunks.
import { rm, writeFile } from 'node:fs/promises';
import { build } from 'esbuild';
import { thirdPartyNotices } from './notices.js';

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
  metafile: true,
  logLevel: 'warning',
  // Bundled CommonJS packages still call require() for Node's own modules.
  banner: {
    js: "import { createRequire as bundleRequire } from 'node:module'; const require = bundleRequire(import.meta.url);",
  },
});
await writeFile('dist/THIRD-PARTY-NOTICES.txt', thirdPartyNotices(metafile));
