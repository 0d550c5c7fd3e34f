"""Reports on anyone's results, and the page in a real browser."""

import re
import shlex
from pathlib import Path

import pandas as pd
import pytest
from selenium.webdriver.common.by import By
from typer.testing import CliRunner

from gamblerlab import InputError, compare, report
from gamblerlab.reporting.privacy import without_folders
from gamblerlab_cli.main import app
from support import detector, scattered, write, write_image

AWKWARD = [
    "</script><b>x",
    "a$b$",
    "=1+1",
    "猫",
    "/m/01g317",
    "50% \\_off",
    "long " * 30,
    "&amp;",
    "z",
]
TRUTH = scattered(0, images=90, classes=9, names=dict(enumerate(AWKWARD, 1)))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("secret place")
    write(folder / "val.json", TRUTH)
    for image in TRUTH["images"]:
        write_image(folder / image["file_name"], (320, 240))
    for seed, (name, error) in enumerate({"old": 0.08, "lr=1": 0.04, "bad": 0.15}.items()):
        write(folder / name / "found.json", detector(TRUTH, seed, error))
    sides = ["--baseline", folder / "old/found.json", "--method", folder / "lr=1/found.json"]
    line = ["report", folder / "page", "--data", folder / "val.json", *sides, "--format", "svg"]
    done = CliRunner().invoke(app, list(map(str, line)))
    assert done.exit_code == 0, done.exception
    return folder


def test_it_answers_in_order_holds_no_path_and_its_command_repeats_it(folder, browser, monkeypatch):
    page = (folder / "page/report.html").read_text("utf-8")
    assert re.findall("<h2>(.*?)</h2>", page) == [
        *("Did it help?", "Where?", "Why?", "Examples"),
        *("Likely label errors", "How to run it again"),
    ]
    assert (
        compare(folder / "val.json", folder / "old/found.json", folder / "lr=1/found.json").verdict
        in page
    )
    assert "secret" not in page
    assert set(re.findall(r'(?:src|href)="(\w+):?', page)) == {"data"}
    figures = list((folder / "page/figures").glob("*.svg"))
    assert len(figures) == page.count("<img") >= 8
    assert all(each.with_suffix(".csv").exists() for each in figures)
    assert ">a$b$</text>" in (folder / "page/figures/1-classes.svg").read_text("utf-8")

    browser.get((folder / "page/report.html").as_uri())
    command = browser.find_element(By.TAG_NAME, "pre").get_attribute("textContent")
    monkeypatch.chdir(folder)
    monkeypatch.setattr("gamblerlab.studies.sections.Sections.all", lambda self: [])
    assert CliRunner().invoke(app, shlex.split(command.replace("\\\n", ""))[1:]).exit_code == 0
    again, first = (pd.read_csv(f"{each}/results.csv") for each in ("DIR", "page"))
    assert again.select_dtypes("number").equals(first.select_dtypes("number"))


def test_tables_sort_and_filter_and_the_page_fits_a_phone(folder, browser):
    phone = {"width": 360, "height": 700, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
    browser.get((folder / "page/report.html").as_uri())
    assert browser.execute_script("return document.documentElement.scrollWidth") <= 360
    table = browser.find_elements(By.TAG_NAME, "table")[1]

    def column(at):
        cells = table.find_elements(By.CSS_SELECTOR, f"tr:not([hidden]) td:nth-child({at})")
        return [each.get_attribute("textContent") for each in cells]

    assert sorted(column(1)) == sorted(name.strip() for name in AWKWARD)
    for falling in (False, True):
        table.find_elements(By.TAG_NAME, "button")[2].send_keys("\n")
        assert column(3) == sorted(column(3), key=float, reverse=falling)
    browser.find_element(By.TAG_NAME, "input").send_keys("A$")
    assert column(1) == ["a$b$"]
    assert browser.get_log("browser") == []


def test_named_methods_alone_make_a_leaderboard_and_few_classes_no_correlation(tmp_path):
    truth = scattered(1, images=60)
    methods = {name: detector(truth, at, 0.1 - 0.03 * at) for at, name in enumerate("cba")}
    findings = report(tmp_path, data=truth, methods=methods, resamples=50)
    page = (tmp_path / "report.html").read_text("utf-8")
    assert findings.verdict == "a clearly beats every other method in AP."
    assert re.findall("<h2>(.*?)</h2>", page)[:2] == ["Leaderboard", "a against b"]
    assert "What kind of class" not in page
    with pytest.raises(InputError, match="two or more"):
        report(tmp_path / "other", data=truth, method=methods["a"])


def test_paths_are_cut_to_what_tells_them_apart():
    shorten = without_folders(
        map(Path, ["/home/me/a/r.json", "/home/me/b/r.json", "/data/me/coco"])
    )
    said = "/home/me/a/r.json and /home/me/b/r.json on /data/me/coco/val.json, or /data/me/old"
    assert shorten(said) == "a/r.json and b/r.json on coco/val.json, or old"


def test_a_pdf_is_a_column_wide_with_real_fonts(folder, tmp_path):
    sides = [folder / name / "found.json" for name in ("old", "bad")]
    compare(folder / "val.json", *sides, resamples=20).save(tmp_path, format="pdf")
    content = (tmp_path / "classes.pdf").read_bytes()
    assert b"/MediaBox [ 0 0 244.8 " in content
    assert b"/CIDFontType2" in content
    assert b"/Type3" not in content
