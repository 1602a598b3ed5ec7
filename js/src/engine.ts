// Messages to and from the WebAssembly module. `crates/faltung-js/src/request.rs` lists them.

interface Exports {
  memory: WebAssembly.Memory;
  reserve(length: number): number;
  answer(textLength: number): void;
  reply_start(part: number): number;
  reply_len(part: number): number;
  release(handle: number): void;
}

const [encoder, decoder] = [new TextEncoder(), new TextDecoder()];

export class Engine {
  readonly #module: Exports;

  private constructor(instance: WebAssembly.Instance) {
    this.#module = instance.exports as unknown as Exports;
  }

  static async load(bytes: BufferSource): Promise<Engine> {
    // The zip crate brings imports for encryption, which nothing here reaches.
    const [module, imports] = [await WebAssembly.compile(bytes), {} as WebAssembly.Imports];
    for (const { module: group, name } of WebAssembly.Module.imports(module)) {
      const missing = (): never => {
        throw new Error(`faltung.wasm called ${name}, which does not exist`);
      };
      imports[group] = { ...imports[group], [name]: missing };
    }
    return new Engine(await WebAssembly.instantiate(module, imports));
  }

  /** Sends a request, and returns its answer or throws its error. */
  ask<T>(request: unknown, bytes: Uint8Array = new Uint8Array()): T {
    const text = encoder.encode(JSON.stringify(request));
    const length = text.length + bytes.length;
    const start = length < 2 ** 31 ? this.#module.reserve(length) : 0;
    if (start === 0) throw new Error(`cannot allocate ${length} bytes of memory`);
    const inbox = this.#view(start, length);
    inbox.set(text);
    inbox.set(bytes, text.length);
    this.#module.answer(text.length);
    const reply = JSON.parse(decoder.decode(this.#reply(0)));
    for (const warning of reply.warnings ?? []) console.warn(warning);
    if ("error" in reply) throw new Error(reply.error);
    return reply.value;
  }

  /** Sends a request that is answered with bytes. */
  askForBytes(request: unknown): Uint8Array<ArrayBuffer> {
    this.ask(request);
    return this.#reply(1).slice();
  }

  release(handle: number): void {
    this.#module.release(handle);
  }

  get byteLength(): number {
    return this.#module.memory.buffer.byteLength;
  }

  #reply(part: number): Uint8Array {
    return this.#view(this.#module.reply_start(part), this.#module.reply_len(part));
  }

  // Addresses past 2 GiB arrive as negative numbers.
  #view(start: number, length: number): Uint8Array {
    return new Uint8Array(this.#module.memory.buffer, start >>> 0, length >>> 0);
  }
}
