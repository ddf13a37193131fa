// Keeps a page's state in the fragment of its URL, so that Reload, Back and a copied link all work.

/** Browsers limit how often a page may change its history. */
const REPLACE_AFTER_MS = 100;

/**
 * @template {Record<string, string>} State
 * @param {State} defaults
 */
export function urlState(defaults) {
  const state = { ...defaults };
  let [lastSeries, timer, listener] = ["", 0, () => {}];

  /** @param {Partial<State>} changes */
  function href(changes) {
    const changed = Object.entries({ ...state, ...changes }).filter(([name, value]) => value !== defaults[name]);
    return `#${new URLSearchParams(changed)}`;
  }

  function read() {
    const parameters = new URLSearchParams(location.hash.slice(1));
    for (const [name, value] of Object.entries(defaults))
      Object.assign(state, { [name]: parameters.get(name) ?? value });
  }

  function flush() {
    if (timer) history.replaceState(null, "", href({}));
    forget();
  }

  function forget() {
    clearTimeout(timer);
    timer = 0;
  }

  /**
   * @param {Partial<State>} changes
   * @param {string} series changes that follow each other in one series, such as typing, are one step of the history
   */
  function change(changes, series = "") {
    if (series !== "" && series === lastSeries) {
      timer ||= setTimeout(flush, REPLACE_AFTER_MS);
    } else if (href(changes) !== href({})) {
      flush();
      history.pushState(null, "", href(changes));
      lastSeries = series;
    }
    Object.assign(state, changes);
    listener();
  }

  read();
  addEventListener("popstate", () => {
    forget();
    lastSeries = "";
    read();
    listener();
  });
  return { state, change, href, onChange: (/** @type {() => void} */ draw) => (listener = draw) };
}
