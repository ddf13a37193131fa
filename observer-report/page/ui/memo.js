// Keeps the results of sums that several parts of a page need.

const KEPT = 4;

/**
 * Keeps the latest few results. `inputs` lists all that a result depends on, which is compared by identity.
 * @template {unknown[]} Arguments
 * @template T
 * @param {(...all: Arguments) => unknown[]} inputs
 * @param {(...all: Arguments) => T} compute
 * @returns {(...all: Arguments) => T}
 */
export function memo(inputs, compute) {
  /** @type {{key: unknown[], value: T}[]} */
  let latest = [];
  return (...all) => {
    const key = inputs(...all);
    const found = latest.find((kept) => kept.key.every((input, at) => input === key[at])) ?? {
      key,
      value: compute(...all),
    };
    latest = [found, ...latest.filter((kept) => kept !== found)].slice(0, KEPT);
    return found.value;
  };
}
