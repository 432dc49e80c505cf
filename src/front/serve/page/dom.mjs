// Views describe elements with `h`, and `patch` changes only what differs. So focus, selection and scrolling outlast an
// update. Text reaches the document only from here, and only as text nodes.

/** What each element was last drawn from. */
const drawn = new WeakMap();

/** `name` is a tag with classes, as in `p.quiet`. A child that is false, null or empty is left out. */
export function h(name, ...children) {
  const [tag, ...classes] = name.split(".").filter(Boolean);
  const hasProps = children[0]?.constructor === Object && !children[0].tag;
  const { key, ...props } = hasProps ? children.shift() : {};
  return { tag, key, props: { class: classes.join(" ") || undefined, ...props }, children };
}

/** An element that is built and compared again only if one of `inputs` has changed. */
export function memo(tag, key, inputs, build) {
  return { tag, key, inputs, build };
}

/** A child with no key is known by its position, in which those that are left out still count. */
function keyed(children, prefix = "") {
  return children.flatMap((child, index) => {
    if (Array.isArray(child)) return keyed(child, `${prefix}${index}.`);
    if (!child) return [];
    return [[child.key === undefined ? `${prefix}${index} ${child.tag}` : `key ${child.key}`, child]];
  });
}

export function patch(parent, children) {
  const record = drawn.get(parent) ?? drawn.set(parent, {}).get(parent);
  const wanted = new Map();
  // A key can come from what an agent wrote, and one that is repeated must not hide a child.
  for (const [key, child] of keyed(children)) wanted.set(wanted.has(key) ? `${wanted.size} ${key}` : key, child);
  const nodes = (record.nodes ??= new Map());
  // These go first, so that no node that stays has to be moved, which would take its focus and selection.
  for (const [key, node] of nodes) {
    if (wanted.has(key)) continue;
    node.remove();
    nodes.delete(key);
  }
  let next = parent.firstChild;
  for (const [key, child] of wanted) {
    if (!nodes.has(key)) nodes.set(key, child.tag ? document.createElement(child.tag) : document.createTextNode(""));
    const node = nodes.get(key);
    if (child.tag) patchElement(node, child);
    else patchText(node, String(child));
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function patchElement(element, description) {
  const record = drawn.get(element) ?? drawn.set(element, {}).get(element);
  const { inputs, build } = description;
  if (inputs && inputs.every((input, index) => record.inputs && input === record.inputs[index])) return;
  const { props, children } = build ? build() : description;
  patch(element, children);
  for (const name of Object.keys({ ...record.props, ...props })) {
    const value = props[name];
    if (name.startsWith("on")) element[name] = value;
    else if (name === "value" || name === "checked") {
      if (element[name] !== value) element[name] = value;
    } else if (value === record.props?.[name]) continue;
    else if (value === undefined || value === false) element.removeAttribute(name);
    else element.setAttribute(name, value);
  }
  Object.assign(record, { props, inputs });
}

/** Only the part that differs is replaced, so that a selection before or after it stays. */
function patchText(node, text) {
  const old = node.data;
  if (old === text) return;
  const most = Math.min(old.length, text.length);
  let [start, end] = [0, 0];
  while (start < most && old[start] === text[start]) start++;
  while (end < most - start && old.at(-1 - end) === text.at(-1 - end)) end++;
  node.replaceData(start, old.length - start - end, text.slice(start, text.length - end));
}
