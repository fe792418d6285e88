// Reads and writes one origin's local storage and IndexedDB, in the form of Playwright's
// storageState. It runs in an empty page of that origin.
(() => {
  const ARRAYS = {
    i8: Int8Array, ui8: Uint8Array, ui8c: Uint8ClampedArray, i16: Int16Array, ui16: Uint16Array,
    i32: Int32Array, ui32: Uint32Array, f32: Float32Array, f64: Float64Array,
    bi64: BigInt64Array, bui64: BigUint64Array,
  };
  const CONSTANTS = new Map([
    ["undefined", undefined], ["null", null], ["NaN", NaN],
    ["Infinity", Infinity], ["-Infinity", -Infinity], ["-0", -0],
  ]);

  const result = (request) => new Promise((resolve, reject) => {
    request.onsuccess = request.oncomplete = () => resolve(request.result);
    request.onerror = request.onabort = (event) => reject(event.target.error);
  });
  const fromBase64 = (text) => Uint8Array.from(atob(text), (each) => each.charCodeAt(0)).buffer;
  const toBase64 = (bytes) => btoa(Array.from(bytes, (each) => String.fromCharCode(each)).join(""));
  // A plain assignment to `__proto__` would set the prototype.
  const define = (object, key, value) => Object.defineProperty(
    object, key, { value, enumerable: true, writable: true, configurable: true });

  // A container is a list that starts with a letter. Older Playwright wrote {a, id} and {o, id}.
  function decode(value, seen = new Map()) {
    if (value === null || typeof value !== "object") return value;
    const inner = (each) => decode(each, seen);
    if (Array.isArray(value) || value.a || value.o) {
      const [kind, ...items] = Array.isArray(value) ? value
        : value.a ? ["a", ...value.a] : ["o", ...value.o.flatMap(({ k, v }) => [k, v])];
      const made = { a: [], o: {}, m: new Map(), s: new Set() }[kind];
      if (!made) throw new Error("a value has an unknown encoding");
      seen.set(value.id ?? seen.size + 1, made);
      for (let at = 0; at < items.length; at++) {
        if (kind === "a") made.push(inner(items[at]));
        else if (kind === "s") made.add(inner(items[at]));
        else if (kind === "m") made.set(inner(items[at]), inner(items[++at]));
        else define(made, items[at], inner(items[++at]));
      }
      return made;
    }
    if (seen.has(value.ref)) return seen.get(value.ref);
    if (CONSTANTS.has(value.v)) return CONSTANTS.get(value.v);
    if ("d" in value) return new Date(value.d ?? NaN);
    if ("bi" in value) return BigInt(value.bi);
    if (value.r) return new RegExp(value.r.p, value.r.f);
    if (value.e) return Object.assign(new Error(value.e.m), { name: value.e.n, stack: value.e.s });
    if (value.ta) return new ARRAYS[value.ta.k](fromBase64(value.ta.b));
    if (value.ab) return fromBase64(value.ab.b);
    throw new Error("a value has an unknown encoding");
  }

  function encode(value, seen = new Map()) {
    for (const [v, constant] of CONSTANTS) if (Object.is(value, constant)) return { v };
    if (typeof value === "bigint") return { bi: String(value) };
    if (typeof value !== "object") return value;
    if (value instanceof Date) return { d: value.toJSON() };
    if (value instanceof RegExp) return { r: { p: value.source, f: value.flags } };
    if (value instanceof Error) return { e: { n: value.name, m: value.message, s: value.stack } };
    if (value instanceof ArrayBuffer) return { ab: { b: toBase64(new Uint8Array(value)) } };
    const k = Object.keys(ARRAYS).find((name) => value instanceof ARRAYS[name]);
    if (k) {
      const bytes = new Uint8Array(value.buffer, value.byteOffset, value.byteLength);
      return { ta: { k, b: toBase64(bytes) } };
    }
    if (seen.has(value)) return { ref: seen.get(value) };
    seen.set(value, seen.size + 1);
    const all = (items) => Array.from(items, (each) => encode(each, seen));
    if (Array.isArray(value)) return ["a", ...all(value)];
    if (value instanceof Set) return ["s", ...all(value)];
    if (value instanceof Map) return ["m", ...all([...value].flat())];
    const prototype = Object.getPrototypeOf(value);
    if (prototype === Object.prototype) return ["o", ...all(Object.entries(value).flat())];
    throw new Error(`a ${prototype.constructor.name} can be saved only from the default context`);
  }

  const keyPathOf = ({ keyPath }) =>
    Array.isArray(keyPath) ? { keyPathArray: keyPath } : { keyPath };

  async function readStore(store) {
    const indexes = [...store.indexNames].map((name) => store.index(name)).map((index) => (
      { name: index.name, unique: index.unique, multiEntry: index.multiEntry, ...keyPathOf(index) }
    ));
    const [keys, values] = await Promise.all([store.getAllKeys(), store.getAll()].map(result));
    const records = keys.map((key, at) => ({
      valueEncoded: encode(values[at]), ...(store.keyPath === null && { keyEncoded: encode(key) }),
    }));
    const { name, autoIncrement } = store;
    return { name, autoIncrement, indexes, records, ...keyPathOf(store) };
  }

  async function readDatabase({ name, version }) {
    const database = await result(indexedDB.open(name));
    try {
      const stores = [...database.objectStoreNames].map(
        (each) => readStore(database.transaction(each).objectStore(each)));
      return { name, version, stores: await Promise.all(stores) };
    } finally {
      database.close();
    }
  }

  async function writeDatabase({ name, version, stores }) {
    const opening = indexedDB.open(name, version);
    let store;
    let failure = new Error("a database is listed twice");
    opening.onupgradeneeded = () => {
      try {
        for (store of stores) writeStore(opening.result, store);
        failure = null;
      } catch (error) {
        failure = new Error(`store ${store.name} of ${name}: ${error.message}`);
      }
    };
    (await result(opening)).close();
    if (failure) throw failure;
  }

  function writeStore(database, { name, autoIncrement, indexes = [], records = [], ...given }) {
    const keyPath = given.keyPathArray ?? given.keyPath;
    const store = database.createObjectStore(name, { autoIncrement, keyPath });
    for (const { name, unique, multiEntry, ...index } of indexes) {
      store.createIndex(name, index.keyPathArray ?? index.keyPath, { unique, multiEntry });
    }
    for (const record of records) {
      const field = (name) => name in record ? record[name] : decode(record[`${name}Encoded`]);
      store.add(field("value"), field("key"));
    }
  }

  const actions = {
    async read() {
      const names = Array.from({ length: localStorage.length }, (_, at) => localStorage.key(at));
      return {
        origin: location.origin,
        localStorage: names.map((name) => ({ name, value: localStorage.getItem(name) })),
        indexedDB: await Promise.all((await indexedDB.databases()).map(readDatabase)),
      };
    },
    async write(given) {
      for (const { name, value } of given.localStorage ?? []) localStorage.setItem(name, value);
      for (const database of given.indexedDB ?? []) await writeDatabase(database);
      return given.origin;
    },
  };

  return async (action, text) => {
    try {
      const given = JSON.parse(text);
      if (location.origin !== new URL(given.origin).origin) throw new Error("it did not open");
      return JSON.stringify({ value: await actions[action](given) });
    } catch (error) {
      return JSON.stringify({ error: String(error?.message ?? error) });
    }
  };
})()
