// Describes elements, and brings the page in line with a description. Strings only ever become
// text nodes. An element is kept for as long as its key is, and with it its focus and selection.

export const byId = (id) => document.getElementById(id);

/** `h("li.row", {key, title, style: {left}, onclick}, ...children)`. Empty children are dropped. */
export function h(selector, props, ...children) {
  const [tag, ...classes] = selector.split(".");
  const { key, style = {}, onclick = null, ...attributes } = props ?? {};
  if (classes.length) attributes.class = classes.join(" ");
  const kept = children.flat().filter((child) => child || child === 0);
  return { tag, key, style, onclick, attributes, children: kept };
}

const drawn = new WeakMap(); // For each node, its key and its latest description.

export function draw(parent, children) {
  const focused = document.activeElement;
  const heading = focused?.closest("section")?.querySelector("h2");
  patchChildren(parent, children);
  if (focused && document.activeElement !== focused) {
    const fallback = [focused, heading, parent.querySelector("h2")].find((node) => node?.isConnected);
    fallback?.focus({ preventScroll: true });
  }
}

function patchChildren(parent, children) {
  const keys = children.map((child, index) => `${child.tag} ${child.key ?? index}`);
  const wanted = new Set(keys);
  const old = new Map();
  for (const node of [...parent.childNodes]) {
    const key = drawn.get(node)?.key;
    if (wanted.has(key) && !old.has(key)) old.set(key, node);
    else node.remove();
  }
  let next = parent.firstChild;
  children.forEach((child, index) => {
    const key = keys[index];
    const node = old.get(key) ?? (child.tag ? document.createElement(child.tag) : new Text());
    old.delete(key);
    if (child.tag) patchElement(node, child, drawn.get(node)?.child);
    else if (node.data !== String(child)) node.data = child;
    drawn.set(node, { key, child });
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
  });
}

function patchElement(node, now, before) {
  for (const name of Object.keys({ ...before?.attributes, ...now.attributes })) {
    const value = now.attributes[name];
    if (value === before?.attributes[name]) continue;
    if (value === undefined) node.removeAttribute(name);
    else node.setAttribute(name, value);
  }
  Object.assign(node.style, now.style);
  node.onclick = now.onclick;
  patchChildren(node, now.children);
}
