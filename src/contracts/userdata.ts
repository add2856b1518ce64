export interface File {
  path: string;
  content: string;
  mode: number;
}

export interface Unit {
  name: string;
  /** Leave this out to keep the unit that the image or the userdata already has. */
  contents?: string;
  enabled?: true;
  dropins?: { name: string; contents: string }[];
}

export interface Additions {
  files?: File[];
  units?: Unit[];
}

/** Userdata in one format. It is immutable: a method that changes it returns a new value. */
export interface UserData {
  readonly format: 'ignition' | 'cloud-init';
  /** Adds files and systemd units. They replace existing ones of the same name. */
  add(additions: Additions): UserData;
  /** Returns undefined unless the userdata itself contains that file as text. */
  file(path: string): { content: string; isTemplate: boolean } | undefined;
  /** Changes the content of a file that `file` finds, and nothing else. */
  rewrite(path: string, content: string): UserData;
  text(): string;
  /** This method and the next two return text that contains `stamp`, a digest which `stampOf` reads back. */
  stamped(stamp: string): string;
  compressed(stamp: string): string;
  /** Returns small userdata that makes the machine fetch `text()` from the URL. */
  pointer(stamp: string, url: string): string;
}
