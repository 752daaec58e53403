"""What the tests of the page share. Importing it skips a module if Playwright is missing."""

import pytest

expect = pytest.importorskip(
    "playwright.sync_api", reason="not run: playwright is not installed"
).expect
expect.set_options(timeout=30_000)  # generous, so that a busy machine does not fail the tests

PHONE = {"width": 375, "height": 700}
# Returns the visible elements whose text has less than WCAG's contrast of 4.5 with its background.
LOW_CONTRAST = """() => {
  const canvas = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const known = new Map();
  const luminance = (colour) => {
    if (known.has(colour)) return known.get(colour);
    canvas.fillStyle = colour;
    canvas.fillRect(0, 0, 1, 1);
    const linear = (c) => (c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4);
    const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data].map((c) => linear(c / 255));
    return known.set(colour, 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05).get(colour);
  };
  const background = (element) => {
    const colour = getComputedStyle(element).backgroundColor;
    const clear = colour === "rgba(0, 0, 0, 0)" || element.matches(".column, .arrow");
    return clear ? background(element.parentElement) : colour;
  };
  return [...document.body.querySelectorAll("*")].filter((element) => {
    const hasText = [...element.childNodes].some((node) => node.data?.trim());
    if (!hasText || !element.offsetParent) return false;
    const ratio = luminance(getComputedStyle(element).color) / luminance(background(element));
    return Math.max(ratio, 1 / ratio) < 4.5;
  }).map((element) => element.outerHTML.slice(0, 80));
}"""
