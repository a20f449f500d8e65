"""What the tests read off a page."""

DESKTOP = {"width": 1440, "height": 1080}
PHONE = {"width": 390, "height": 844}

CUT_OFF = """() => {
  const width = document.documentElement.clientWidth;
  const isCut = (part) => {
    const box = part.getBoundingClientRect();
    const hidesSome = getComputedStyle(part).overflowX !== "visible"
      && part.scrollWidth > part.clientWidth + 1;
    return box.width > 0 && (box.left < 0 || box.right > width + 1 || hidesSome);
  };
  const parts = [...document.querySelectorAll("body *:not(input, svg, svg *)")];
  const cut = parts.filter(isCut).map((part) => part.outerHTML.slice(0, 120));
  return document.documentElement.scrollWidth > width ? ["the page", ...cut] : cut;
}"""


def node(page, name):
    return page.get_by_title(name, exact=True)


def titles(page, selector):
    found = page.locator(selector).evaluate_all("parts => parts.map((part) => part.title)")
    return set(found)


def lit(page, selector):
    return titles(page, f".column{selector}")


def rows(page, section):
    """The rows that are shown, each from its columns' headers to its cells' text."""
    return page.locator(f"#{section} tbody tr:not([hidden])").evaluate_all(
        """rows => rows.map((row) => Object.fromEntries(
             [...row.cells].map((cell) => [cell.dataset.label, cell.innerText.trim()])))"""
    )


def cut_off(page):
    """With everything unfolded: what reaches past the screen, is clipped or scrolls sideways."""
    page.locator("details").evaluate_all("parts => parts.forEach((part) => (part.open = true))")
    closed = page.locator(".head[aria-expanded=false]")
    closed.evaluate_all("heads => heads.forEach((head) => head.click())")
    return page.evaluate(CUT_OFF)
