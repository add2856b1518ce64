import fc from 'fast-check';
import { expect, test } from 'vitest';
import { BoundedBuffer } from './bounded-buffer.ts';
import { parseAnswer } from './json.ts';

function lineSplitter(eachBytes, onLine) {
  const lines = new BoundedBuffer('a line', { eachBytes, freeBytes: Infinity });
  return (chunk) => lines.addLines(chunk, onLine);
}

test('lines come out whole wherever the chunks break, even inside a character', () => {
  const lines = fc.array(
    fc.string({ unit: 'grapheme', minLength: 1 }).filter((line) => !line.includes('\n')),
  );
  const property = fc.property(lines, fc.integer({ min: 1, max: 40 }), (sent, chunkSize) => {
    const bytes = Buffer.from(sent.map((line) => `${line}\n`).join(''));
    const received = [];
    const onChunk = lineSplitter(10_000, (line) => received.push(line));
    for (let at = 0; at < bytes.length; at += chunkSize) onChunk(bytes.subarray(at, at + chunkSize));
    expect(received).toEqual(sent);
  });
  fc.assert(property, { seed: 1 });
});

test('the limit is on one line, not on the stream', () => {
  const received = [];
  const onChunk = lineSplitter(8, (line) => received.push(line));
  for (const chunk of ['12345', '6\n\n123', '456\n', '12345']) onChunk(Buffer.from(chunk));
  expect(received).toEqual(['123456', '123456']);
  expect(() => onChunk(Buffer.from('6789'))).toThrow('larger than 8 bytes');
});

test('large answers share their room, and leave small ones theirs', () => {
  const megabyte = Buffer.alloc(1_000_000);
  const room = { eachBytes: 2_000_000, freeBytes: 1_000_000 };
  const [first, second] = [new BoundedBuffer('one', room), new BoundedBuffer('two', room)];
  first.add(megabyte);
  second.add(Buffer.from('small'));
  expect(() => second.add(megabyte)).toThrow('two is larger than');
  expect(second.take().toString()).toBe('small');
  first.take();
  second.add(megabyte);
  expect(second.take()).toHaveLength(1_000_000);
});

test('an answer that is not JSON is not quoted', () => {
  expect(() => parseAnswer('{"token": hunter2}')).toThrow(/^the answer is not JSON$/);
});
