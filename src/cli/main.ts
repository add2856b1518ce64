#!/usr/bin/env node
import { oneLine } from '../util/text.ts';
import { buildProgram } from './program.ts';

// The bundle pins the AWS SDK, so its advice to upgrade Node is not the user's to follow.
process.env.AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED = 'true';

// A reader such as `head` may leave early.
process.stdout.on('error', () => process.exit());

try {
  await buildProgram().parseAsync();
} catch (error) {
  const { messageOf } = await import('../util/errors.ts');
  console.error(`error: ${oneLine(messageOf(error), 2000)}`);
  process.exit(1);
}
