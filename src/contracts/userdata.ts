export interface File {
  path: string;
  content: string;
  mode: number;
}

export interface Unit {
  name: string;
  /** Left out to keep a unit that the image or the userdata already has. */
  contents?: string;
  enabled?: true;
  dropins?: { name: string; contents: string }[];
}

export interface Additions {
  files?: File[];
  units?: Unit[];
}

/** Userdata in one format. Values never change: each method gives a new one. */
export interface UserData {
  readonly format: 'ignition' | 'cloud-init';
  /** An addition wins over what is there. */
  add(additions: Additions): UserData;
  /** Undefined unless the userdata itself holds that file as text. */
  file(path: string): { content: string; isTemplate: boolean } | undefined;
  /** Changes the content of a file that `file` finds, and nothing else. */
  rewrite(path: string, content: string): UserData;
  text(): string;
  /** The forms below carry `stamp`, which `stampOf` reads back. */
  stamped(stamp: string): string;
  compressed(stamp: string): string;
  /** Has the machine fetch `text()` from the URL. */
  pointer(stamp: string, url: string): string;
}
