"""Using the page as a person does who has a narrow screen and no pointer."""

import pytest

PHONE = {"viewport": {"width": 360, "height": 740}}

# `site` and `ids` are on SQLite, unless a test has this mark.
both_engines = pytest.mark.usefixtures("new_address")

_MAX_TABS = 150
# Counts the presses of Tab from the focused element, so that they can be sent without asking after each.
_DISTANCE = """target => {
    const stops = [...document.querySelectorAll("a[href], button, input, select, textarea, summary, [tabindex]")]
        .filter(stop => stop.tabIndex >= 0 && !stop.disabled && stop.checkVisibility());
    const from = stops.indexOf(document.activeElement), to = stops.indexOf(target);
    return target === document.activeElement ? 0 : to < 0 ? null : to - from || 1;
}"""


def tab_to(target):
    """Presses Tab or Shift+Tab until the element has the focus. Fails if the keyboard can't reach it."""
    presses = 0
    while (distance := target.evaluate(_DISTANCE)) != 0:
        assert distance is not None and presses < _MAX_TABS, f"the keyboard can't reach {target}"
        for _ in range(abs(distance)):
            target.page.keyboard.press("Tab" if distance > 0 else "Shift+Tab")
        presses += abs(distance)


def enter(target):
    """Tabs to a link or a button, presses Enter, waits for the page that follows, and checks its width."""
    tab_to(target)
    with target.page.expect_navigation():
        target.page.keyboard.press("Enter")
    assert_fits(target.page)


def toggle(target):
    """Tabs to a control that loads no page, such as a menu, and presses Enter."""
    tab_to(target)
    target.page.keyboard.press("Enter")
    assert_fits(target.page)


def type_into(field, text):
    """Tabs to a field and replaces its text."""
    tab_to(field)
    field.page.keyboard.press("ControlOrMeta+A")
    field.page.keyboard.insert_text(text)


def assert_fits(page):
    assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"], page.url
