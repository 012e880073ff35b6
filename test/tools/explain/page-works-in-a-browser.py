# REQUIRES: browser
# RUN: %python %s %S/../Inputs/mlp.mlir %t

import shutil
import subprocess
import sys
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

model, scratch = sys.argv[1:]
MARKUP = "</script><img src=x onerror=alert(1)>"


def show(page, text):
    path = Path(f"{scratch}.html")
    subprocess.run(["shardc", "explain", "-", "--html", path], input=text, text=True, check=True)
    page.goto(path.as_uri())


def collective_shows_cost_line_and_layouts(page):
    expect(page.locator(".row")).to_have_count(1)
    for text in ("32.0 KiB", "all-reduce", "<stdin>:15", 'spmd.einsum "bf,fd->bd"'):
        expect(page.locator(".row")).to_contain_text(text)
    before, after = page.locator(".picture").all()
    expect(before).to_contain_text("the sum over tp is pending")
    after.locator("rect").last.hover()
    expect(after).to_contain_text("Rank 3 (dp=1, tp=1) holds [32:64, 0:256].")


def filter_narrows_the_list(page):
    page.fill("#filter", "gather")
    expect(page.locator("#collectives")).to_have_text("Nothing matches.")
    page.fill("#filter", "reduce tp")
    expect(page.locator(".row")).to_have_count(1)


def value_leads_back_to_its_annotations(page):
    page.keyboard.press("Tab")
    page.keyboard.press("/")
    page.keyboard.type("tanh")
    page.keyboard.press("Enter")
    expect(page.locator("#inspector h2")).to_contain_text("tanh")
    dp, tp = page.locator(".chain").all()
    expect(dp.locator("b")).to_have_text(["tanh", "einsum", "x"])
    expect(dp.locator(".source")).to_contain_text('annotated [{"dp"}, {}]')
    expect(tp.locator("b").last).to_have_text("down")


def memory_names_its_peak(page):
    expect(page.locator("#memory p")).to_contain_text("Peak: ")
    expect(page.locator("#memory .tick")).to_have_count(1)


def names_stay_text(page):
    page.fill("#search", "img")
    page.keyboard.press("Enter")
    expect(page.locator("#inspector h2")).to_contain_text(MARKUP)
    expect(page.locator("#mesh")).to_contain_text("<i>&amp;=2")
    expect(page.locator("img")).to_have_count(0)


with sync_playwright() as playwright:
    page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
    faults, requests = [], set()
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: faults.append(message.text))
    page.on("request", lambda request: requests.add(request.url))

    text = Path(model).read_text()
    show(page, text)
    collective_shows_cost_line_and_layouts(page)
    filter_narrows_the_list(page)
    value_leads_back_to_its_annotations(page)
    memory_names_its_peak(page)
    show(page, text.replace('"up"', f'"{MARKUP}"').replace('"tp"', '"<i>&amp;"'))
    names_stay_text(page)
    assert not faults, faults
    assert requests == {page.url}, requests
