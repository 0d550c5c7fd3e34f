"""The review page, in a real browser."""

import numpy as np
import pandas as pd
from selenium.webdriver.common.by import By
from selenium.webdriver.support.ui import Select, WebDriverWait

from gamblerlab import load_dataset
from gamblerlab.data.images import ImageFile
from gamblerlab.reporting import review
from support import coco, write, write_image

AWKWARD = '</script><b>猫, "x"'


def test_decisions_by_key_and_mouse_survive_a_reload_and_are_saved(browser, tmp_path):
    count = 5000
    table = pd.DataFrame({"accept": "", "kind": ["loose", "mislabelled"] * (count // 2)})
    table = table.assign(
        probability=np.linspace(1, 0, count), image=0, row=0, file_name="a.jpg", name="cat"
    )
    table["new_name"] = ["cat"] * (count - 1) + [AWKWARD]
    for side, value in zip(("x", "y", "width", "height"), (5.0, 6, 20, 30), strict=True):
        table[side], table[f"new_{side}"] = value, value + 1
    files = [ImageFile(write_image(tmp_path / "a.jpg"), (100, 80), turn=False)]
    labels = load_dataset(coco([(1, 1, (5, 6, 20, 30)), (1, 1, (9, 9, 9, 9))])).objects
    browser.get(
        write(tmp_path / "review.html", review.render(table, labels, files, [AWKWARD])).as_uri()
    )

    def cards():
        return browser.find_elements(By.TAG_NAME, "article")

    assert len(cards()) == 48
    assert len(cards()[0].find_elements(By.CSS_SELECTOR, "rect[stroke='#fff']")) == 1
    assert browser.find_element(By.TAG_NAME, "p").text == AWKWARD
    browser.find_element(By.TAG_NAME, "body").send_keys("ara")
    Select(browser.find_element(By.ID, "name")).select_by_value(AWKWARD)
    [card] = cards()
    assert f"cat should be {AWKWARD}" in card.text
    card.find_element(By.CSS_SELECTOR, "button[value=yes]").click()
    browser.refresh()
    Select(browser.find_element(By.ID, "name")).select_by_value("")
    Select(browser.find_element(By.ID, "kind")).select_by_value("loose")
    assert browser.find_element(By.ID, "tally").text == "2500 listed, 3 accepted, 1 rejected"
    browser.find_element(By.ID, "save").click()
    WebDriverWait(browser, 30).until(lambda _: (tmp_path / "findings.csv").exists())
    saved = pd.read_csv(tmp_path / "findings.csv")
    assert saved["accept"].dropna().to_dict() == {0: "yes", 1: "no", 2: "yes", count - 1: "yes"}
    assert saved["new_name"].tolist() == table["new_name"].tolist()
